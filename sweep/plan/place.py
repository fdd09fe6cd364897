"""Where a sweep will run: this machine, a Ray that it is part of, or a cluster far away."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import joblib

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

    on_gpu = settings.device in ("auto", "cuda") and settings.allows_gpu
    if cluster := find_cluster(settings.cluster):
        has_gpu = on_gpu and cluster.has_gpus
        return Place(f"the cluster {cluster.name}", has_gpu, cluster.node_types, cluster=cluster)
    if joined := find_ray(settings.cluster):
        has_gpu = on_gpu and joined.has_gpus
        return Place(f"the Ray at {joined.address}", has_gpu, joined.node_types, joined.address)
    available = joblib.cpu_count()  # within the limits of a container or a Slurm job
    cores, gpus = min(available, settings.cpus or available), _count_gpus() if on_gpu else 0
    if not gpus and (on_gpu or settings.device == "mps"):
        from clmodels.devices import pick_device

        pick_device(settings.device)  # it raises if there is a GPU that PyTorch does not see
    node = {"CPU": cores, "GPU": min(gpus, settings.gpus or gpus), "count": 1}
    hardware = (
        f"{cores} core{'s' * (cores > 1)}, {node['GPU'] or 'no'} GPU{'s' * (node['GPU'] > 1)}"
    )
    return Place(f"this machine ({hardware})", bool(gpus), (node,))


def _count_gpus() -> int:
    """This makes no CUDA context, which would hold GPU memory for as long as the sweep runs."""
    import torch

    return torch.cuda.device_count()
