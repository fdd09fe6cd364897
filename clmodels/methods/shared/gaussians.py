"""Each class's mean and covariance, without a matrix of features × features for each."""

from math import sqrt
from typing import Any

import torch
from torch import Tensor


class Gaussians:
    """A class's scatter Σ (h − μ)(h − μ)ᵀ is FᵀF, where the rows of its factor F are orthogonal.

    F has no more rows than the class has images, or than there are features.
    """

    def __init__(self) -> None:
        #: All by the class's output.
        self.counts: dict[int, int] = {}
        self.means: dict[int, Tensor] = {}
        self.factors: dict[int, Tensor] = {}

    def add(self, features: Tensor, targets: Tensor) -> None:
        targets = targets.cpu()
        for target in targets.unique().tolist():
            rows = torch.nonzero(targets == target)[:, 0].to(features.device)
            self._add(target, features[rows].double())

    def _add(self, target: int, features: Tensor) -> None:
        count, mean = len(features), features.mean(0)
        rows = features - mean
        if before := self.counts.get(target):
            shift = self.means[target] - mean
            between = shift * sqrt(before * count / (before + count))
            rows = torch.cat([rows, self.factors[target].double(), between[None]])
            count, mean = before + count, mean + shift * (before / (before + count))
        _, lengths, directions = torch.linalg.svd(rows, full_matrices=False)
        self.counts[target], self.means[target] = count, mean
        self.factors[target] = (lengths[:, None] * directions).float()

    def draw(self, target: int, count: int) -> Tensor:
        """From PyTorch's global generator."""
        factor = self.factors[target]
        noise = torch.randn(count, len(factor)).to(factor.device)
        return self.means[target].float() + noise @ factor / sqrt(max(1, self.counts[target] - 1))

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts, self.means, self.factors = state["counts"], state["means"], state["factors"]
