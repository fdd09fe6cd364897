"""Streaming linear discriminant analysis (Hayes and Kanan, 2020)."""

from dataclasses import dataclass

from torch import Tensor

from clmodels.methods.shared.closed_form import SecondOrder
from clmodels.methods.shared.method import kept
from clmodels.options import option


@dataclass
class SLDA(SecondOrder):
    """Keeps each class's mean, and one covariance that all classes share."""

    strength: float = option(
        1e-4, "ε, how far the covariance is shrunk towards the identity", above=0, at_most=1
    )

    bias: Tensor = kept()

    def solve(self, classes: int) -> None:
        """W = ((1 − ε) Σ + ε I)⁻¹ μ and b = −½ μ · W.

        Σ is taken about the final means. The paper's running means make it depend on the order.
        """
        means = self.means(classes)
        covariance = (self.gram - means.T @ self.sums[:classes]) / self.counts.sum()
        solution = self.solved((1 - self.strength) * covariance, self.strength, means.T)
        self.solution, self.bias = solution.float(), (means.T * solution).sum(0).float() / -2

    def predict(self, features: Tensor) -> Tensor | None:
        scores = super().predict(features)
        return None if scores is None else scores + self.bias
