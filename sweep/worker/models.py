"""The weights that `keep_models` keeps: a state dict, with each task's own statistics added."""

from pathlib import Path
from typing import TYPE_CHECKING

from clmodels.errors import InputError
from sweep.store.folder import Store
from sweep.store.records import RunSpec

if TYPE_CHECKING:
    from torch import Tensor

    from clmodels import Network

_STATISTICS = "task_statistics"
#: Marks the weights of a network that a user's code has grown or changed in other ways.
_INCOMPLETE = "incomplete"


def model_file(store: Store, spec: RunSpec) -> Path:
    return store.folder / "models" / f"{spec.key}.pt"


def weights_of(network: "Network") -> "dict[str, Tensor]":
    """On the CPU. Under per-task statistics, the weights alone would serve only the last task."""
    import torch

    kept = {
        f"{_STATISTICS}.{task}.{number}": tensor
        for task, tensors in enumerate(network.task_statistics)
        for number, tensor in enumerate(tensors)
    }
    if network.needs_more_than_weights():
        kept[_INCOMPLETE] = torch.ones(())
    return {name: each.cpu() for name, each in (network.state_dict() | kept).items()}


def load_weights(network: "Network", file: Path) -> bool:
    """False if weights alone don't give the model."""
    from clmodels.files import tensorfile

    try:
        tensors = tensorfile.read(file)
    except tensorfile.Damaged:
        raise InputError(f"{file} is damaged. Delete it, and the model is trained again.") from None
    if _INCOMPLETE in tensors:
        return False
    statistics: dict[str, list[Tensor]] = {}
    for name in [name for name in tensors if name.startswith(f"{_STATISTICS}.")]:
        statistics.setdefault(name.split(".")[1], []).append(tensors.pop(name))
    network.restore(
        {
            "tensors": tensors,
            "classes": [len(own) for own in network.labels],
            _STATISTICS: list(statistics.values()),
            "statistics_frozen": False,
        }
    )
    network.eval()
    return True
