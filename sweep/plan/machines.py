"""The machines that a sweep will run on, and how many runs fit on them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from clmodels.errors import InputError
from clmodels.speed.acceleration import Acceleration, Precision
from sweep.keys.settings import Device, LaunchSettings, Scheduling
from sweep.keys.where import Where
from sweep.plan.job import Job

#: Until the methods have been tried out. The usual cloud node has four CPU cores per GPU.
DEFAULT_GPU_SHARE = 0.25

#: Ray's resources of one kind of node, with "count" for how many there can be.
NodeType = Mapping[str, float]


class RemoteCluster(Protocol):
    """What a launch needs of `sweep.cluster.Cluster`."""

    def pull(self, out: Path, name: str | None = None) -> None: ...

    def run(self, job: Job, watch: Callable[[], None]) -> int: ...

    def run_module(self, module: str, job_file: str) -> str: ...


@dataclass(frozen=True)
class Place:
    """This machine, a Ray that it is part of, or a cluster far away, as they were found."""

    description: str
    has_gpu: bool
    node_types: tuple[NodeType, ...]
    address: str | None = None
    cluster: RemoteCluster | None = None
    #: The name and the bytes of its smallest GPU, where a cloud's instance type tells them.
    card: tuple[str, int] | None = None

    @property
    def is_local(self) -> bool:
        return self.address is None and self.cluster is None

    def where(self, settings: LaunchSettings, precision: Precision) -> Where:
        return Where(
            address=self.address,
            node_types=tuple(map(dict, self.node_types)),
            device=settings.device,
            acceleration=Acceleration(precision, settings.cuda_graph, settings.deterministic),
            scheduling=settings.scheduling,
        )


@dataclass(frozen=True)
class Slots:
    """Each run takes `cpus` cores and `gpu_share` of a GPU, and `count` runs train at once."""

    count: int
    gpu_share: float
    #: The most that their shares may add up to, since a run out of memory gets a larger one.
    gpus: float = math.inf
    cpus: int = 1

    def device(self, asked: Device) -> Device:
        """Ray does not hide the cards from a run that has no share of one, so we must choose."""
        if asked != "auto":
            return asked
        return "cuda" if self.gpu_share else "cpu"


def plan_slots(
    nodes: Iterable[NodeType],
    scheduling: Scheduling,
    device: Device,
    *,
    may_grow: bool = False,
    least_share: float = DEFAULT_GPU_SHARE,
) -> Slots:
    """`may_grow`: nodes of unknown types may join, so `max_concurrent` is taken at its word.

    `least_share` is what a run needs of a GPU's memory.
    """
    nodes = [node for node in nodes if node.get("count", 1)]
    share, cpus = scheduling.gpus_per_trial, scheduling.cpus_per_trial
    if device == "cuda" and 0 in (share, scheduling.gpus):
        key = "gpus_per_trial" if share == 0 else "gpus"
        raise InputError(f"device=cuda asks for a GPU, but {key}=0 forbids it. Remove one of them.")
    if share is None:
        usable = device in ("auto", "cuda") and scheduling.gpus != 0
        wanted = device == "cuda" or any(node.get("GPU") for node in nodes)
        # Less than the default serves only where there are cores for more runs.
        gains = any(fit(n, least_share, cpus) > fit(n, DEFAULT_GPU_SHARE, cpus) for n in nodes)
        on_gpu = least_share if gains else max(least_share, DEFAULT_GPU_SHARE)
        share = on_gpu if usable and wanted else 0
    count = sum(int(node.get("count", 1)) * fit(node, share, cpus) for node in nodes)
    if may_grow and scheduling.max_concurrent:
        count = scheduling.max_concurrent
    limits = [count, scheduling.cpus and scheduling.cpus // cpus, scheduling.max_concurrent]
    if share and scheduling.gpus is not None:
        limits.append(scheduling.gpus * _per_card(share))
    count = min(limit for limit in limits if limit is not None)
    if count == 0:
        raise InputError(_refusal(nodes, share, cpus, may_grow))
    return Slots(count, share, scheduling.gpus or math.inf, cpus)


def _per_card(share: float) -> int:
    return math.floor(1 / share + 1e-9)


def cores(count: int) -> str:
    return "one CPU core" if count == 1 else f"{count} CPU cores"


def fit(node: NodeType, share: float, cpus: int = 1) -> int:
    """How many runs one such node takes."""
    runs = int(node.get("CPU", 0)) // cpus
    return min(runs, int(node.get("GPU", 0)) * _per_card(share)) if share else runs


def _refusal(nodes: list[NodeType], share: float, cpus: int, may_grow: bool) -> str:
    kinds = {f"{node.get('CPU', 0):g} cores and {node.get('GPU', 0):g} GPUs" for node in nodes}
    need = f"{cores(cpus)} and {share:g} of a GPU" if share else cores(cpus)
    fix = "Set gpus_per_trial=0 and device=cpu to train on the CPU" if share else "Add a worker"
    if cpus > 1:
        fix += ", or lower cpus_per_trial"
    if may_grow:
        fix += ", or set max_concurrent if the cluster adds such nodes on demand"
    return (
        f"No node can train a run, which needs {need}. Within the limits cpus= and "
        f"gpus=, the nodes have {'; '.join(sorted(kinds)) or 'nothing'}. {fix}."
    )
