"""Doing once what several runs have in common: the first task, or a closed form's sums."""

import dataclasses
import hashlib
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from clmodels.data import Task
from clmodels.methods.shared.method import Method
from clmodels.tensors.state import count_bytes

MOST_STATES = 32
MOST_BYTES = 2**29


class FirstTasks:
    """Remembers the work of the latest runs that others can share. Pass one to every `Run`."""

    def __init__(self) -> None:
        self._states: OrderedDict[Hashable, dict[Any, Any]] = OrderedDict()
        self._bytes: dict[Hashable, int] = {}

    def _recall(self, key: Hashable) -> dict[Any, Any] | None:
        if key in self._states:
            self._states.move_to_end(key)
        return self._states.get(key)

    def _remember(self, key: Hashable, state: dict[str, Any]) -> None:
        self._states[key], self._bytes[key] = state, count_bytes(state)
        self._make_room()

    def _recall_task(self, key: Hashable, task: int) -> Any:
        return (self._recall(key) or {}).get(task)

    def _remember_task(self, key: Hashable, task: int, state: Any) -> None:
        """All of a run's tasks count as one state."""
        self._states.setdefault(key, {})[task] = state
        self._bytes[key] = self._bytes.get(key, 0) + count_bytes(state)
        self._make_room()

    def _has_room(self, key: Hashable, state: Any) -> bool:
        return self._bytes.get(key, 0) + count_bytes(state) <= MOST_BYTES

    def _make_room(self) -> None:
        while len(self._states) > MOST_STATES or sum(self._bytes.values()) > MOST_BYTES:
            del self._bytes[self._states.popitem(last=False)[0]]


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


def start_of_sums(method: Method) -> tuple[type, bytes]:
    """What a closed form's sums depend on in `method`: its options, and what it drew to start."""
    found = hashlib.sha256()
    for name, value in vars(method).items():
        if name not in ("strength", *method.kept_state()):
            is_tensor = isinstance(value, Tensor)
            found.update(value.cpu().numpy().tobytes() if is_tensor else f"{value} ".encode())
    return type(method), found.digest()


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
