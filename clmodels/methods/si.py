"""Synaptic intelligence (Zenke et al., 2017)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from clmodels.methods.shared.anchored import AnchoredPenalty, strength_option
from clmodels.methods.shared.lesson import Lesson
from clmodels.options import option


@dataclass
class SI(AnchoredPenalty):
    """Weights each parameter by its share in lowering the loss, along the path of training."""

    later_options = ("strength",)
    _per_weight = ("_credit", "_moved")

    strength: float = strength_option(1.0, {"quick": 10.0})
    damping: float = option(1e-3, "ξ, added to the squared distance moved", above=0)

    def before_task(self, lesson: Lesson) -> None:
        self._credit = torch.zeros_like(lesson.weights)
        self._moved = torch.zeros_like(lesson.weights)

    def after_update(self, lesson: Lesson, gradient: Tensor, change: Tensor) -> None:
        self._credit.addcmul_(gradient, change, value=-1)
        self._moved += change

    def after_extra_update(self, lesson: Lesson, gradient: Tensor, change: Tensor) -> None:
        self._lengthen(lesson)
        self.after_update(lesson, gradient, change)

    def estimate_importance(self, lesson: Lesson) -> Tensor:
        """Ω grows by ω / (Δ² + ξ), with ω = −Σ over steps of gradient × change."""
        return self.accumulated(self._credit.relu() / (self._moved.square() + self.damping))
