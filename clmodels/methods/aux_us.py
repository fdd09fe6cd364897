"""Unsupervised auxiliary task (thesis section 4.1.1)."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from clmodels.methods.shared.decoder import (
    Design,
    Reconstruction,
    design_option,
    make_decoder,
    unused_by_decoder,
)
from clmodels.methods.shared.lesson import Batch, Lesson
from clmodels.methods.shared.method import EVERY_SCENARIO, Method, kept
from clmodels.networks.network import Network
from clmodels.options import option
from clmodels.protocol import Protocol


@dataclass
class AuxUs(Method):
    """Also trains the features to reconstruct the image, so that they suit later tasks."""

    revision = 2
    scenarios = EVERY_SCENARIO
    tunings = ("scratch",)
    later_options = ()

    strength: float = option(
        1e3, "λ, the weight of the reconstruction loss", at_least=0, by_protocol={"quick": 1e2}
    )
    design: Design = design_option()

    decoder: Reconstruction = kept()

    def start(self, network: Network, protocol: Protocol) -> None:
        self.decoder = make_decoder(self.design, network, protocol)

    def idle_keys(self, protocol: Protocol) -> dict[str, str]:
        return unused_by_decoder(super().idle_keys(protocol), self.design, protocol)

    def parameters(self) -> Iterable[Tensor]:
        return self.decoder.parameters()

    def extra_loss(self, lesson: Lesson, batch: Batch) -> Tensor:
        return self.strength * self.decoder.loss(batch.features, batch.images)
