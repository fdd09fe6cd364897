"""The unit probe: dense units' activations and importances, and the free capacity."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from torch import Tensor

from clmodels.methods.shared.abilities import RanksUnits
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.method import Method
from clmodels.networks.units import (
    class_moments,
    class_separation,
    unit_activations,
)
from clmodels.outcome import UNIT_IMPORTANCES, Units

CUT_OFFS = (0.1, 0.01)


class UnitProbe:
    def __init__(self, tasks: int) -> None:
        # A few keep the record small. The thesis pictures the eleventh task.
        self._pictured = {0, min(10, tasks - 1), tasks - 1}
        self.units: list[Units] = []
        self.free_capacity: dict[str, dict[str, list[float]]] = {}

    def after_task(self, lesson: Lesson, parts: Sequence[Method]) -> None:
        if lesson.task in self._pictured:
            self._picture(lesson)
        for penalty in [part for part in parts if isinstance(part, RanksUnits)][:1]:
            for cut_off in CUT_OFFS:
                shares = penalty.free_capacity(cut_off)
                for layer, share in zip(lesson.network.layers, shares, strict=True):
                    by_cut_off = self.free_capacity.setdefault(layer.name, {})
                    by_cut_off.setdefault(str(cut_off), []).append(share)

    def _picture(self, lesson: Lesson) -> None:
        layers = [layer for layer in lesson.network.layers if layer.dense]
        classes = lesson.classes_within_task()
        found = unit_activations(lesson.network, lesson.pixels, layers)
        for layer, activations in zip(layers, found, strict=True):
            means, _ = class_moments(activations, *classes)
            estimates = activations.mean(0), class_separation(activations, *classes)
            importance = dict(zip(UNIT_IMPORTANCES, map(_rounded, estimates), strict=True))
            self.units.append(Units(lesson.task, layer.name, [*map(_rounded, means)], importance))

    def state_dict(self) -> dict[str, Any]:
        return {"units": [*map(asdict, self.units)], "free": deepcopy(self.free_capacity)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.units = [Units(**units) for units in state["units"]]
        self.free_capacity = deepcopy(state["free"])


def _rounded(values: Tensor) -> list[float]:
    return [float(f"{value:.3g}") for value in values.cpu().tolist()]
