"""Activations average (Jung et al., 2020; thesis Eq. 3.8)."""

from dataclasses import dataclass

from torch import Tensor

from clmodels.methods.shared.anchored import strength_option
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.unit_penalty import UnitPenalty
from clmodels.networks.layers import Layer


@dataclass
class ActivationsAverage(UnitPenalty):
    """Weights each unit by its mean activation."""

    later_options = ("strength",)
    starts_as_vanilla = True

    strength: float = strength_option(10.0)

    def unit_importance(self, lesson: Lesson, layer: Layer, activations: Tensor) -> Tensor:
        return activations.mean(0)
