"""The quadratic penalty that L2, EWC, RWalk, SI, MAS and the unit importances share."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from clmodels.errors import Diverged, InputError
from clmodels.methods.shared.abilities import AddsGradient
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
class AnchoredPenalty(Method, AddsGradient):
    """Eq. 3.7: λ Σ Ω (θ − θ*)² over the shared weights, with θ* the weights after the last task."""

    scenarios = EVERY_SCENARIO
    #: Its other attributes that hold a number for each weight. A weight that joins starts at 0.
    _per_weight: ClassVar[tuple[str, ...]] = ()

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
        lesson.network.follow()
        self._lengthen(lesson)
        with lesson.network.weights.same_length():
            self.importance = self.estimate_importance(lesson).detach()
            self.anchor = lesson.weights.clone()
        if not self.importance.isfinite().all():
            raise Diverged(
                f"Training diverged: an importance of {self.name} was NaN or infinite after task "
                f"{lesson.task}. Try a lower learning rate."
            )

    def adjust_gradient(self, lesson: Lesson, gradient: Tensor) -> Tensor:
        self._lengthen(lesson)
        if self.anchor is None or self.importance is None:
            return gradient
        moved = lesson.network.weights.vector - self.anchor
        return torch.addcmul(gradient, self.importance, moved, value=2 * self.strength, out=moved)

    def sampled_term(self, lesson: Lesson) -> Tensor | None:
        lesson.network.follow()
        self._lengthen(lesson)
        if self.anchor is None or self.importance is None:
            return None
        moved = lesson.weights - self.anchor
        return self.strength * torch.dot(moved * self.importance, moved)

    def _lengthen(self, lesson: Lesson) -> None:
        """Make room for the weights that were thawed or added. None has an importance yet."""
        if not lesson.network.followed:
            return
        weights = lesson.network.weights
        for name in self._per_weight:
            if (held := getattr(self, name, None)) is not None:
                setattr(self, name, weights.padded(held))
        if self.anchor is None or self.importance is None:
            return
        if (known := len(self.anchor)) == len(weights.vector):
            return
        for name in (name for name, length in weights.replaced.items() if length >= known):
            raise InputError(
                f"{self.name} protects the weight {name}, which has given way to one of another "
                "name or shape. Make that change before the first task ends, or add a layer "
                "beside the old one."
            )
        values, new = weights.as_joined()
        self.anchor = torch.cat([self.anchor, values[known:]])
        if self.importance.numel() == known:
            self.importance = weights.padded(self.importance)
        else:  # one number for all holds for a thawed weight too, which earlier tasks did use
            new[:known] = False
            self.importance = self.importance * ~new
