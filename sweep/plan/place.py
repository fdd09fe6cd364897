"""Where a sweep will run: this machine, a Ray that it is part of, or a cluster far away."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sweep.resources import NodeType
from sweep.settings import LaunchSettings, ReproduceSettings

if TYPE_CHECKING:
    from sweep.cluster import Cluster


@dataclass(frozen=True)
class Place:
    description: str
    has_gpu: bool
    node_types: tuple[NodeType, ...]
    address: str | None = None
    cluster: "Cluster | None" = None

    @property
    def is_local(self) -> bool:
        return self.address is None and self.cluster is None


def find_place(settings: LaunchSettings | ReproduceSettings) -> Place:
    from sweep.cluster import find_cluster, find_ray

    on_gpu = settings.device in ("auto", "cuda") and 0 not in (
        settings.gpus,
        settings.gpus_per_trial,
    )
    if cluster := find_cluster(settings.cluster):
        has_gpu = on_gpu and cluster.has_gpus
        return Place(f"the cluster {cluster.name}", has_gpu, cluster.node_types, cluster=cluster)
    if joined := find_ray(settings.cluster):
        has_gpu = on_gpu and joined.has_gpus
        return Place(f"the Ray at {joined.address}", has_gpu, joined.node_types, joined.address)
    cores = min(_cores(), settings.cpus or _cores())
    gpus = _working_gpus(settings) if on_gpu or settings.device == "mps" else 0
    node = {"CPU": cores, "GPU": min(gpus, settings.gpus or gpus), "count": 1}
    hardware = (
        f"{cores} core{'s' * (cores > 1)}, {node['GPU'] or 'no'} GPU{'s' * (node['GPU'] > 1)}"
    )
    return Place(f"this machine ({hardware})", bool(gpus), (node,))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _working_gpus(settings: LaunchSettings | ReproduceSettings) -> int:
    import torch

    from clmodels.devices import pick_device

    return torch.cuda.device_count() if pick_device(settings.device) == "cuda" else 0
