"""Training steps on each kind of node: `python -m sweep.driver.tune.nodes CHECK.json`."""

import logging
import platform
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from clmodels.errors import InputError
from clmodels.speed.acceleration import Acceleration
from sweep.checks import Finding, attempt
from sweep.checks.device import check_training
from sweep.checks.disk import check_disk
from sweep.checks.nodes import write_answer
from sweep.driver.tune import environment
from sweep.keys.spelling import seconds
from sweep.keys.where import Where
from sweep.plan.machines import DEFAULT_GPU_SHARE, NodeType, Slots, fit, plan_slots
from sweep.store.records import RunSpec
from sweep.worker.inputs import WorkerInputs
from sweep.worker.messages import CardReport

#: For a try-out's process to start and to use up its own time limit.
_TRY_OUT_SECONDS = 240

log = logging.getLogger(__name__)


def slots_of(where: Where, least_share: float = DEFAULT_GPU_SHARE) -> Slots:
    from sweep.driver.tune import runtime

    nodes, may_grow = where.node_types or runtime.live_nodes(), not where.node_types
    return plan_slots(
        nodes, where.scheduling, where.device, may_grow=may_grow, least_share=least_share
    )


def check_nodes(where: Where, slots: Slots, *, start_every_kind: bool) -> list[Finding]:
    """Check the kinds that are up. Of the others, start them all, or one node if none is up."""
    import ray

    live = _one_of_each_kind(slots)
    requests = {kind: _on(node) for kind, node in live.items()}
    if start_every_kind:
        sizes = {_size(node["Resources"]) for node in live.values()}
        for kind in where.node_types:
            if fit(kind, slots.gpu_share, slots.cpus) and _size(kind) not in sizes:
                requests[_kind(kind)] = {"num_cpus": kind["CPU"], "num_gpus": kind["GPU"]}
    requests = requests or {"the first worker": {"num_cpus": 1, "num_gpus": slots.gpu_share}}

    task = ray.remote(max_calls=1, max_retries=1)(_check_this_node)
    arguments = slots.device(where.device), where.acceleration
    calls = {kind: task.options(**needs).remote(*arguments) for kind, needs in requests.items()}
    timeout = seconds(where.scheduling.worker_timeout, "worker_timeout")
    answered, _ = ray.wait(list(calls.values()), num_returns=len(calls), timeout=timeout)
    findings = []
    for subject, call in calls.items():
        try:
            passed, text = ray.get(call) if call in answered else (False, _absent(timeout))
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2].rstrip(".")
            passed = False
            text = f"{cause}. Install the same libraries on that node as on the head node."
        findings.append(Finding(subject, passed, text))
    return findings


def _check_this_node(device: str, acceleration: Acceleration) -> tuple[bool, str]:
    def check() -> str:
        check_disk(Path(tempfile.gettempdir()), "TMPDIR")
        return check_training(device, acceleration)

    finding = attempt("node", check)
    return finding.passed, f"on {platform.node()}: {finding.text}"


def try_out_on_cards(
    inputs: WorkerInputs, slots: Slots, specs: Sequence[RunSpec], graphs: bool
) -> list[CardReport]:
    """On each kind of node that is up, in a process of its own. A failure is only a warning."""
    import ray

    task = ray.remote(num_gpus=slots.gpu_share, max_calls=1, max_retries=0)(_try_this_card)
    shared, reports = ray.put(inputs), []
    calls = {
        kind: task.options(**_on(node)).remote(shared, specs, graphs)
        for kind, node in _one_of_each_kind(slots).items()
    }
    ray.wait(list(calls.values()), num_returns=len(calls), timeout=_TRY_OUT_SECONDS)
    for kind, call in calls.items():
        try:
            reports.append(ray.get(call, timeout=1))
        except ray.exceptions.RayError as error:
            ray.cancel(call, force=True)
            cause = str(error).strip().rpartition("\n")[2].rstrip(".")
            what = "CUDA graph" if graphs else "methods"
            log.warning(
                "The sweep goes on without a try-out of the %s on a %s: %s.", what, kind, cause
            )
    return [report for report in reports if report]


def _try_this_card(
    inputs: WorkerInputs, specs: Sequence[RunSpec], graphs: bool
) -> CardReport | None:
    from sweep.worker.tryout import Card, try_out

    environment.restore_home()
    try:
        card = Card()
    except InputError:
        return None  # the first run says what is wrong with it, or waits until it is free
    return try_out(inputs, specs, card, graphs=graphs)


def _one_of_each_kind(slots: Slots) -> dict[str, dict[str, Any]]:
    """Of the nodes that are up and can take a run."""
    import ray

    return {
        _kind(node["Resources"]): node
        for node in ray.nodes()
        if node["Alive"] and fit(node["Resources"], slots.gpu_share, slots.cpus)
    }


def _on(node: dict[str, Any]) -> dict[str, Any]:
    """It asks for no core, so that a busy node answers too."""
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": node["NodeID"]}}


def _size(node: NodeType) -> tuple[float, float]:
    return node.get("CPU", 0), node.get("GPU", 0)


def _kind(node: NodeType) -> str:
    cards = [key.partition(":")[2] for key in node if key.startswith("accelerator_type:")]
    cores, gpus = _size(node)
    return " ".join([f"node with CPU={cores:g} GPU={gpus:g}", *cards])


def _absent(timeout: float) -> str:
    return (
        f"No worker arrived in {timeout:g} seconds. On a cloud, check your quota for "
        "the workers' instance type (`ray monitor` shows the reason). On your own machines, check "
        "that the workers are running. To wait longer, set worker_timeout=."
    )


def main(path: Path) -> None:
    where = Where.model_validate_json(path.read_bytes())
    environment.prepare_to_join()
    from sweep.driver.tune import runtime

    runtime.join(where.address or "auto")
    sys.stderr.write(write_answer(check_nodes(where, slots_of(where), start_every_kind=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
