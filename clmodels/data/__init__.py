"""Sequences of image tasks: where the images come from, and which of them each seed gets.

sequence = load_sequence("digits-2")
tasks = sequence.prepare(get_protocol("quick"), seeds=[0]).tasks(0)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from clmodels.data.catalogue import sequence_names

if TYPE_CHECKING:
    from clmodels.data.bundle import bundle_sequence
    from clmodels.data.loading import load_sequence, sequence_from_datasets
    from clmodels.data.prepared import Images, Prepared, Task, TaskSummary
    from clmodels.data.sequence import Sequence
    from clmodels.data.sequencefile import sequence_name

__all__ = [
    "Images",
    "Prepared",
    "Sequence",
    "Task",
    "TaskSummary",
    "bundle_sequence",
    "load_sequence",
    "sequence_from_datasets",
    "sequence_name",
    "sequence_names",
]

# Imported on first use: `--help` needs the names alone, and a worker none of the readers.
_MODULES = {
    "Images": "prepared",
    "Prepared": "prepared",
    "Sequence": "sequence",
    "Task": "prepared",
    "TaskSummary": "prepared",
    "bundle_sequence": "bundle",
    "load_sequence": "loading",
    "sequence_from_datasets": "loading",
    "sequence_name": "sequencefile",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
