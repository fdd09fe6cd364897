"""Random projections and pretrained models for continual learning (McDonnell et al., 2023)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from clmodels.methods.ridge import Ridge
from clmodels.networks.network import Network
from clmodels.options import option
from clmodels.protocol import Protocol
from clmodels.tensors.streams import stream


@dataclass
class RanPAC(Ridge):
    """Ridge regression on h = ReLU(f P), where P is a wide, fixed and random matrix."""

    name = "ranpac"

    strength: float = option(1e5, "λ, the weight of the penalty", above=0, at_most=1e30)
    projections: int = option(
        2000, "The number of columns of P; the paper has 10000", at_least=1, at_most=30_000
    )

    def start(self, network: Network, protocol: Protocol) -> None:
        super().start(network, protocol)
        draws = stream(network.seed, "ranpac")  # so P need not be stored
        projection = torch.randn(network.width, self.projections, generator=draws)
        self._projection = projection.to(network.device)

    def width(self, network: Network) -> int:
        return self.projections

    def add(self, features: Tensor, targets: Tensor) -> None:
        super().add((features @ self._projection).relu_(), targets)

    def predict(self, features: Tensor) -> Tensor | None:
        return super().predict((features @ self._projection).relu_())
