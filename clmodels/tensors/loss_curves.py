"""A run's losses and logged values as curves. They are summed on the device, and read later."""

import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from clmodels.errors import InputError
from clmodels.tensors.state import snapshot

TASK = "task"
POINTS_A_TASK, POINTS_A_RUN, LEAST_STEPS_A_POINT = 20, 200, 5
MOST_NAMES = 50
_DIGITS = 4

#: The steps since the run's start, and the mean over the steps since the point before.
Curve = list[tuple[int, float]]


class LossLog:
    """A term of the loss counts as 0 at a step that lacks it. A logged value does not count."""

    def __init__(self, tasks: int = 1) -> None:
        self._points_a_task = max(2, min(POINTS_A_TASK, POINTS_A_RUN // tasks))
        #: The steps of all earlier tasks.
        self.steps_before = 0
        #: Terms are measured at one step in this many, where they are not computed anyway.
        self.stride = 1
        #: By term. They change in place, so that a CUDA graph can add to them.
        self.sums: dict[str, Tensor] = {}
        self._in_use: set[str] = set()
        self._logged: dict[str, Tensor | float] = {}
        self._counts: Counter[str] = Counter()
        self._steps = self._interval = 1
        self._unread: list[tuple[str, int, Tensor | float]] = []
        self._curves: dict[str, Curve] = {}

    def begin(self, steps: int, methods: list[str], device: torch.device) -> None:
        """Before a task's steps, or the rest of them."""
        self._steps, self.stride = steps, 1
        self._interval = max(LEAST_STEPS_A_POINT, math.ceil(steps / self._points_a_task))
        for name in (TASK, *methods):
            self.sums.setdefault(name, torch.zeros((), device=device))

    def ends_point(self, step: int) -> bool:
        return (step + 1) % self._interval == 0 or step + 1 == self._steps

    def measures(self, step: int) -> bool:
        return step % self._interval % self.stride == 0

    def add_term(self, name: str, value: Tensor | float) -> None:
        self._in_use.add(name)
        self.sums[name].add_(value.detach().reshape(()) if isinstance(value, Tensor) else value)

    def log(self, name: str, value: Tensor | float) -> None:
        if name not in self._logged:
            self._check_name(name)
        if isinstance(value, Tensor):
            if value.numel() != 1:
                raise InputError(
                    f"lesson.log({name!r}, ...) got a tensor of shape {tuple(value.shape)}. "
                    "Give one number, such as its mean()."
                )
            value = value.detach().reshape(()).float()
        else:
            value = float(value)
        self._logged[name] = self._logged.get(name, 0.0) + value
        self._counts[name] += 1

    def end_point(self, step: int, single_values: dict[str, Tensor]) -> None:
        """`single_values` are terms that were measured at this step alone."""
        measured = step % self._interval // self.stride + 1
        means = {
            name: total / measured for name, total in self.sums.items() if name in self._in_use
        }
        for name in means:
            self.sums[name].zero_()
        for name, value in single_values.items():
            means[name] = means[name] + value if name in means else value
        at = self.steps_before + step + 1
        self._unread += [(name, at, mean) for name, mean in means.items()]
        self._end_logged(at)

    def end_task(self, steps: int) -> None:
        self.steps_before += steps
        self._end_logged(self.steps_before)  # by `after_task`
        self.sums, self._in_use = {}, set()

    def curves(self) -> dict[str, Curve]:
        """This waits for the device."""
        for name, step, value in self._unread:
            self._curves.setdefault(name, []).append((step, float(f"{float(value):.{_DIGITS}g}")))
        self._unread = []
        return {name: list(curve) for name, curve in self._curves.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "curves": self.curves(),
            "steps_before": self.steps_before,
            "sums": snapshot(self.sums),
            "in_use": sorted(self._in_use),
            "logged": {name: float(total) for name, total in self._logged.items()},
            "counts": dict(self._counts),
        }

    def restore(self, state: dict[str, Any], device: torch.device) -> None:
        self._curves, self._unread = snapshot(state["curves"]), []
        self.steps_before = state["steps_before"]
        self.sums, self._in_use = snapshot(state["sums"], device), set(state["in_use"])
        self._logged, self._counts = dict(state["logged"]), Counter(state["counts"])

    def _end_logged(self, at: int) -> None:
        self._unread += [(name, at, self._logged[name] / n) for name, n in self._counts.items()]
        self._logged, self._counts = dict.fromkeys(self._logged, 0.0), Counter()

    def _check_name(self, name: str) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= 100:
            raise InputError(f"lesson.log needs a name of 1 to 100 characters, and got {name!r}.")
        if name == TASK or name in self.sums:
            raise InputError(
                f"The loss named {name!r} is recorded already. Log under another name."
            )
        if len(self._logged) == MOST_NAMES:
            raise InputError(
                f"lesson.log takes at most {MOST_NAMES} names in a run, and {name!r} is one more. "
                "Use the same name at every step."
            )


def finite_points(curves: dict[str, Curve]) -> dict[str, Curve]:
    """JSON has no NaN."""
    kept = {name: [p for p in curve if math.isfinite(p[1])] for name, curve in curves.items()}
    return {name: curve for name, curve in kept.items() if curve}
