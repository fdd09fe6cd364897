"""A training step on each kind of node: `python -m sweep.driver.tune.nodes CHECK.json`."""

import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

from clmodels.speed.acceleration import Acceleration
from sweep.checks import Finding, attempt
from sweep.checks.device import check_training
from sweep.checks.disk import check_disk
from sweep.checks.nodes import write_answer
from sweep.driver.tune import environment
from sweep.keys.spelling import seconds
from sweep.keys.where import Where
from sweep.plan.machines import NodeType, Slots, fit, plan_slots


def check_nodes(where: Where, slots: Slots, *, start_every_kind: bool) -> list[Finding]:
    """Check the kinds that are up. Of the others, start them all, or one node if none is up."""
    import ray

    requests: dict[str, dict[str, Any]] = {}
    live = [node for node in ray.nodes() if node["Alive"]]
    live = [node for node in live if fit(node["Resources"], slots.gpu_share, slots.cpus)]
    for node in live:
        # It asks for nothing, so that a busy node answers too.
        here = {"ray.io/node-id": node["NodeID"]}
        requests[_kind(node["Resources"])] = {"num_cpus": 0, "label_selector": here}
    if start_every_kind:
        sizes = {_size(node["Resources"]) for node in live}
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
    nodes = where.node_types or runtime.live_nodes()
    slots = plan_slots(nodes, where.scheduling, where.device, may_grow=not where.node_types)
    sys.stderr.write(write_answer(check_nodes(where, slots, start_every_kind=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
