"""Feature covariance-aware metric (Goswami et al., 2023), in its form for a pretrained backbone."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clmodels.methods.shared.closed_form import ClosedForm
from clmodels.methods.shared.gaussians import Gaussians
from clmodels.methods.shared.method import kept
from clmodels.options import option

#: Far below any real spread of features of length 1. A class of one image has none.
_LEAST_SCATTER = 1e-20


@dataclass
class FeCAM(ClosedForm):
    """Predicts the class at the least Mahalanobis distance, under that class's own correlations."""

    name = "fecam"

    strength: float = option(
        1.0, "γ: this times the mean variance is added to each variance", at_least=1e-3, at_most=1e6
    )

    classes: Gaussians = kept(Gaussians)

    def add(self, features: Tensor, targets: Tensor) -> None:
        self.classes.add(F.normalize(features), targets)

    def solve(self, classes: int) -> None:
        """The factors already say all that `predict` needs."""

    def predict(self, features: Tensor) -> Tensor | None:
        if not self.classes.counts:
            return None
        features = F.normalize(features)
        return -torch.stack([self._distances(features, c) for c in sorted(self.classes.counts)], 1)

    def _distances(self, features: Tensor, target: int) -> Tensor:
        """dᵀ R⁻¹ d, where R is A = FᵀF + c I scaled to ones on its diagonal.

        With z = d √diag(A) that is zᵀ A⁻¹ z, and A⁻¹ = (I − Fᵀ (F Fᵀ + c I)⁻¹ F) / c. Since F Fᵀ
        is diagonal, no matrix has to be inverted.
        """
        factor, mean = self.classes.factors[target], self.classes.means[target].float()
        squares = factor.square()
        added = self.strength * squares.sum(0).mean().clamp(min=_LEAST_SCATTER)
        scaled = (features - mean).mul_((squares.sum(0) / added + 1).sqrt())
        along = scaled @ (factor * (squares.sum(1, keepdim=True) + added).rsqrt()).T
        return scaled.square_().sum(1) - along.square_().sum(1)
