"""Memory-aware synapses (Aljundi et al., 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from clmodels.methods.shared.anchored import strength_option
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.sensitivity import Objective, SensitivityPenalty


@dataclass
class MAS(SensitivityPenalty):
    """Weights each parameter by how much the size of the output depends on it."""

    later_options = ("strength",)
    starts_as_vanilla = True
    _size = torch.abs

    strength: float = strength_option(1.0)

    def _objective(self, lesson: Lesson) -> Objective:
        """Ω grows by the mean of |∂‖logits‖² / ∂θ|."""
        return _squared_norm


def _squared_norm(logits: Tensor, _targets: Tensor) -> Tensor:
    return logits.square().sum(1, keepdim=True)
