"""Elastic weight consolidation (Kirkpatrick et al., 2017), with Huszár's (2018) single anchor."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from clmodels.methods.shared.anchored import strength_option
from clmodels.methods.shared.lesson import Lesson, Likelihood
from clmodels.methods.shared.sensitivity import Objective, SensitivityPenalty
from clmodels.options import option


@dataclass
class EWC(SensitivityPenalty):
    """Weights each parameter by its Fisher information, summed over tasks."""

    later_options: ClassVar[tuple[str, ...]] = ("strength",)
    starts_as_vanilla = True
    _size = torch.square

    strength: float = strength_option(1e7, {"quick": 1e3})
    fisher: Literal["empirical", "exact"] = option(
        "empirical", "Use the true labels, or the expectation over the network's predictions"
    )

    def _objective(self, lesson: Lesson) -> Objective:
        return FISHER_TERMS[lesson.likelihood][self.fisher]


def _true_label(logits: Tensor, targets: Tensor) -> Tensor:
    """F = mean of (∂ log p(y|x) / ∂θ)²."""
    return logits.log_softmax(1).gather(1, targets[:, None])


def _every_label(logits: Tensor, _targets: Tensor) -> Tensor:
    """F = mean of Σ over classes c of p(c|x) (∂ log p(c|x) / ∂θ)²."""
    log_p = logits.log_softmax(1)
    return log_p.detach().exp().sqrt() * log_p


def _true_answers(logits: Tensor, targets: Tensor) -> Tensor:
    """As `_true_label`, where p(y|x) is the product of each class's yes or no."""
    own = targets[:, None] == torch.arange(logits.shape[1], device=logits.device)
    return F.logsigmoid(torch.where(own, logits, -logits)).sum(1, keepdim=True)


def _every_answer(logits: Tensor, _targets: Tensor) -> Tensor:
    """F = mean of Σ over classes of p (1 − p) (∂ logit / ∂θ)², as the answers are independent."""
    return (logits.sigmoid() * (-logits).sigmoid()).detach().sqrt() * logits


FISHER_TERMS: dict[Likelihood, dict[str, Objective]] = {
    "softmax": {"empirical": _true_label, "exact": _every_label},
    "binary": {"empirical": _true_answers, "exact": _every_answer},
}
