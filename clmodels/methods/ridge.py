"""Ridge regression on frozen features: RanPAC without its projection (McDonnell et al., 2023)."""

from dataclasses import dataclass

from clmodels.methods.shared.closed_form import SecondOrder
from clmodels.options import option


@dataclass
class Ridge(SecondOrder):
    """Fits the one-hot labels of all images so far by least squares, with no bias."""

    strength: float = option(100.0, "λ, the weight of the penalty", above=0, at_most=1e30)

    def solve(self, classes: int) -> None:
        """(G + λ I) W = C, where C = Σ h yᵀ holds each class's sum."""
        self.solution = self.solved(self.gram, self.strength, self.sums[:classes].T).float()
