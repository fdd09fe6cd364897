"""Sequences of image tasks: where the images come from, and which of them each seed gets.

sequence = load_sequence("digits-2")
tasks = sequence.prepare(get_protocol("quick"), seeds=[0]).tasks(0)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from clmodels.data.catalogue import sequence_names

if TYPE_CHECKING:
    from clmodels.data.prepared import Images, Prepared, Task, TaskSummary
    from clmodels.data.sequence import Sequence, load_sequence, sequence_from_datasets

__all__ = [
    "Images",
    "Prepared",
    "Sequence",
    "Task",
    "TaskSummary",
    "load_sequence",
    "sequence_from_datasets",
    "sequence_names",
]

# Imported on first use: `--help` needs the names alone, and a worker none of the readers.
_MODULES = {
    "Images": "prepared",
    "Prepared": "prepared",
    "Sequence": "sequence",
    "Task": "prepared",
    "TaskSummary": "prepared",
    "load_sequence": "sequence",
    "sequence_from_datasets": "sequence",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
