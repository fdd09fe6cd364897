"""Where a sweep will run: this machine, a Ray that it is part of, or a cluster far away."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sweep.plan.job import Job
from sweep.plan.resources import NodeType


class RemoteCluster(Protocol):
    """What a launch needs of `sweep.cluster.Cluster`."""

    def pull(self, out: Path, name: str | None = None) -> None: ...

    def run(self, job: Job, watch: Callable[[], None]) -> int: ...

    def run_module(self, module: str, job_file: str) -> str: ...


@dataclass(frozen=True)
class Place:
    description: str
    has_gpu: bool
    node_types: tuple[NodeType, ...]
    address: str | None = None
    cluster: RemoteCluster | None = None

    @property
    def is_local(self) -> bool:
        return self.address is None and self.cluster is None
