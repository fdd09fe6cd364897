"""Continual-learning methods, and the one loop that trains them.

Importing this package does not load PyTorch: each name is fetched when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from clmodels.acceleration import Acceleration
from clmodels.errors import Diverged, InputError
from clmodels.options import option
from clmodels.outcome import Outcome
from clmodels.probes import Probes
from clmodels.protocol import Protocol, get_protocol

if TYPE_CHECKING:
    from clmodels.api import Result, train
    from clmodels.first_tasks import FirstTasks
    from clmodels.lesson import Batch, Lesson
    from clmodels.methods.anchored import AnchoredPenalty
    from clmodels.methods.base import Method, kept
    from clmodels.network import Network
    from clmodels.reference import Reference
    from clmodels.run import Run, check_run

__all__ = [
    "Acceleration",
    "AnchoredPenalty",
    "Batch",
    "Diverged",
    "FirstTasks",
    "InputError",
    "Lesson",
    "Method",
    "Network",
    "Outcome",
    "Probes",
    "Protocol",
    "Reference",
    "Result",
    "Run",
    "check_run",
    "get_protocol",
    "kept",
    "option",
    "train",
]

_MODULES = {
    "AnchoredPenalty": "methods.anchored",
    "Batch": "lesson",
    "FirstTasks": "first_tasks",
    "Lesson": "lesson",
    "Method": "methods.base",
    "Network": "network",
    "Reference": "reference",
    "Result": "api",
    "Run": "run",
    "check_run": "run",
    "kept": "methods.base",
    "train": "api",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for a lazy one

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'clmodels' has no attribute {name!r}")
        return getattr(import_module(f"clmodels.{_MODULES[name]}"), name)
