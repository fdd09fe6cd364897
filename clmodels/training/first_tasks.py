"""Training the first task once, for runs that differ only from the second task on."""

import dataclasses
import hashlib
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clmodels.data import Task
from clmodels.methods.shared.method import Method
from clmodels.tensors.state import count_bytes

MOST_STATES = 32
MOST_BYTES = 2**29


class FirstTasks:
    """Remembers the latest runs as they stood after their first task. Pass one to every `Run`."""

    def __init__(self) -> None:
        self._states: OrderedDict[Hashable, dict[str, Any]] = OrderedDict()

    def _recall(self, key: Hashable) -> dict[str, Any] | None:
        if key in self._states:
            self._states.move_to_end(key)
        return self._states.get(key)

    def _remember(self, key: Hashable, state: dict[str, Any]) -> None:
        self._states[key] = state
        while len(self._states) > MOST_STATES or count_bytes(self._states) > MOST_BYTES:
            self._states.popitem(last=False)


def first_task_setting(method: Method) -> tuple[tuple[type, str], ...] | None:
    """What the first task depends on in `method`, or None where it is not to be shared."""
    if not all(part.later_options is not None for part in method.parts):
        return None
    if not any(part.later_options for part in method.parts):
        return None  # only the very same setting could use it
    return tuple((type(part), _early_fields(part)) for part in method.parts)


def _early_fields(part: Method) -> str:
    names = [field.name for field in dataclasses.fields(part) if field.init]
    return repr([getattr(part, name) for name in names if name not in (part.later_options or ())])


def digest(tasks: Sequence[Task], unlabelled: NDArray[np.uint8] | None) -> bytes:
    """Covers every task, since the drift probe looks at them all from the start."""
    found = hashlib.sha256()
    if unlabelled is not None:
        found.update(repr(unlabelled.shape).encode() + unlabelled.tobytes())
    for task in tasks:
        found.update(repr((task.labels, list(task.splits))).encode())
        for images in (task.train, *task.splits.values()):
            found.update(images.digest())
    return found.digest()
