"""Finding where a sweep will run: on a cluster that is up, in an existing Ray, or here."""

from pathlib import Path

import joblib

from sweep.cluster.discovery import find_cluster
from sweep.cluster.existing_ray import find_ray, require_saved_folder
from sweep.keys.settings import LaunchSettings, ReproduceSettings
from sweep.plan.machines import Place


def find_place(settings: LaunchSettings | ReproduceSettings) -> Place:
    on_gpu = settings.device in ("auto", "cuda") and settings.allows_gpu
    if cluster := find_cluster(settings.cluster, Path(settings.out)):
        has_gpu = on_gpu and cluster.has_gpus
        name, card = f"the cluster {cluster.name}", cluster.smallest_card
        return Place(name, has_gpu, cluster.node_types, cluster=cluster, card=card)
    require_saved_folder(Path(settings.out))
    if joined := find_ray(settings.cluster):
        has_gpu = on_gpu and joined.has_gpus
        return Place(
            f"the Ray cluster at {joined.address}", has_gpu, joined.node_types, joined.address
        )
    available = joblib.cpu_count()  # within the limits of a container or a Slurm job
    cores, gpus = min(available, settings.cpus or available), _count_gpus() if on_gpu else 0
    if not gpus and (on_gpu or settings.device == "mps"):
        from clmodels.speed.devices import pick_device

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
