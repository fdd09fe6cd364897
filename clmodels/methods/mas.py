"""Memory-aware synapses (Aljundi et al., 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from clmodels.methods.shared.anchored import AnchoredPenalty, strength_option
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.sensitivity import sensitivity


@dataclass
class MAS(AnchoredPenalty):
    """Weights each parameter by how much the size of the output depends on it."""

    later_options = ("strength",)
    starts_as_vanilla = True

    strength: float = strength_option(1.0)

    def estimate_importance(self, lesson: Lesson) -> Tensor:
        """Ω grows by the mean of |∂‖logits‖² / ∂θ|."""
        return self.accumulated(sensitivity(lesson, _squared_norm, torch.abs))


def _squared_norm(logits: Tensor, _targets: Tensor) -> Tensor:
    return logits.square().sum(1, keepdim=True)
