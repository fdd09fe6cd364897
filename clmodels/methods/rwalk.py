"""Riemannian walk (Chaudhry et al., 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from clmodels.methods.shared.anchored import AnchoredPenalty, normalised, strength_option
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.method import kept
from clmodels.options import option


@dataclass
class RWalk(AnchoredPenalty):
    """Weights each parameter by a running Fisher plus a score along the path of training."""

    name = "rwalk"
    later_options = ("strength",)
    _per_weight = ("fisher", "score", "_path")

    strength: float = strength_option(1.0, {"quick": 10.0})
    newest: float = option(0.9, "Weight of the newest step in the Fisher", above=0, at_most=1)
    damping: float = option(1e-8, "ε, added to the Fisher-weighted distance", above=0)

    fisher: Tensor = kept()
    score: Tensor = kept()

    def before_task(self, lesson: Lesson) -> None:
        if lesson.task == 0:
            self.fisher = torch.zeros_like(lesson.weights)
        self._path = torch.zeros_like(lesson.weights)

    def after_update(self, lesson: Lesson, gradient: Tensor, change: Tensor) -> None:
        """F ← α g² + (1 − α) F."""
        self.fisher.mul_(1 - self.newest).addcmul_(gradient, gradient, value=self.newest)
        self._extend_path(gradient, change)

    def after_extra_update(self, lesson: Lesson, gradient: Tensor, change: Tensor) -> None:
        """F is left alone: it weights the newest gradient most, so a rehearsal would replace it."""
        self._lengthen(lesson)
        self._extend_path(gradient, change)

    def _extend_path(self, gradient: Tensor, change: Tensor) -> None:
        """The path gains −g Δθ / (½ F Δθ² + ε)."""
        twice_distance = change.square().mul_(self.fisher).add_(2 * self.damping)
        self._path.addcdiv_(gradient * change, twice_distance, value=-2)

    def estimate_importance(self, lesson: Lesson) -> Tensor:
        path = self._path.relu()
        self.score = path if lesson.task == 0 else (self.score + path) / 2
        return normalised(self.fisher) + normalised(self.score)
