"""The quadratic penalty that L2, EWC, RWalk, SI, MAS and the unit importances share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from clmodels.errors import Diverged
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.method import EVERY_SCENARIO, Method, kept
from clmodels.options import option


def strength_option(default: float, by_protocol: Mapping[str, float] | None = None) -> float:
    """The declaration of λ. Its bound keeps it within single precision."""
    doc = "λ, the weight of the penalty"
    return option(default, doc, at_least=0, at_most=1e30, by_protocol=by_protocol)


def normalised(values: Tensor) -> Tensor:
    """Divided by the greatest. All zeros stay zeros."""
    return values / values.max().clamp(min=torch.finfo(values.dtype).tiny)


@dataclass
class AnchoredPenalty(Method, ABC):
    """Eq. 3.7: λ Σ Ω (θ − θ*)² over the shared weights, with θ* the weights after the last task."""

    scenarios = EVERY_SCENARIO

    strength: float = strength_option(1.0)

    anchor: Tensor | None = kept()
    importance: Tensor | None = kept()

    @abstractmethod
    def estimate_importance(self, lesson: Lesson) -> Tensor:
        """Ω for all tasks up to this one, shaped like `lesson.weights` or one number for all."""

    def accumulated(self, importance: Tensor) -> Tensor:
        """The sum of this task's importance and the earlier tasks'."""
        return importance if self.importance is None else self.importance + importance

    def after_task(self, lesson: Lesson) -> None:
        self.importance = self.estimate_importance(lesson).detach()
        self.anchor = lesson.weights.clone()
        if not self.importance.isfinite().all():
            raise Diverged(
                f"Training diverged: an importance of {self.name} was NaN or infinite after task "
                f"{lesson.task}. Try a lower learning rate."
            )

    def adjust_gradient(self, lesson: Lesson, gradient: Tensor) -> Tensor:
        if self.anchor is None or self.importance is None:
            return gradient
        moved = lesson.weights - self.anchor
        return torch.addcmul(gradient, self.importance, moved, value=2 * self.strength, out=moved)

    def _penalty(self, lesson: Lesson) -> Tensor | None:
        if self.anchor is None or self.importance is None:
            return None
        moved = lesson.weights - self.anchor
        return self.strength * torch.dot(moved * self.importance, moved)
