"""Unsupervised pre-training (thesis section 4.1.2)."""

from dataclasses import dataclass

from torch import Tensor

from clmodels.methods.shared.decoder import (
    Design,
    check_decoder_size,
    design_option,
    make_decoder,
    unused_by_decoder,
)
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.pretraining import Pretraining
from clmodels.networks.network import Network
from clmodels.protocol import Protocol


@dataclass
class PreUs(Pretraining):
    """Starts from a backbone that has learned to reconstruct the first task's images."""

    revision = 2
    later_options = ()

    design: Design = design_option()

    def start(self, network: Network, protocol: Protocol) -> None:
        check_decoder_size(network, protocol, self.design)

    def idle_keys(self, protocol: Protocol) -> dict[str, str]:
        return unused_by_decoder(super().idle_keys(protocol), self.design, protocol)

    def pretrain(self, lesson: Lesson) -> None:
        decoder = make_decoder(self.design, lesson.network, lesson.protocol)

        def loss(_epoch: int, index: Tensor) -> Tensor:
            images = lesson.images(index)
            return decoder.loss(lesson.network.features(images), images)

        lesson.pretrain(loss, decoder.parameters(), self.strength)
