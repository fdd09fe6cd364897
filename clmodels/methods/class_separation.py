"""Class separation, with hidden-layer supervision (thesis section 3.3)."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from clmodels.errors import InputError
from clmodels.methods.shared.anchored import strength_option
from clmodels.methods.shared.lesson import Batch, Lesson
from clmodels.methods.shared.unit_penalty import UnitPenalty
from clmodels.networks.cnn import activation_of
from clmodels.networks.layers import Layer
from clmodels.networks.network import Network
from clmodels.networks.units import class_separation
from clmodels.options import option
from clmodels.protocol import Protocol


@dataclass
class ClassSeparation(UnitPenalty):
    """Weights each dense unit by how well it tells the classes apart."""

    neutral = {"strength": 0, "hidden_strength": 0}  # noqa: RUF012
    later_options = ("strength",)

    strength: float = strength_option(1.0)
    supervision: bool = option(True, "Train a classifier on the first dense layer too")
    hidden_strength: float = option(0.01, "λ_h, the weight of that classifier's loss", at_least=0)

    def start(self, network: Network, protocol: Protocol) -> None:
        if not any(layer.dense for layer in network.layers):
            raise InputError(
                f"{self.name} ranks the units of dense layers, and {protocol.network} has none "
                "before its head. Use activations-average, which treats convolutions the same way."
            )
        super().start(network, protocol)

    def idle_keys(self, protocol: Protocol) -> dict[str, str]:
        idle = super().idle_keys(protocol)
        if not self.supervision:
            idle[f"{self.name}.hidden_strength"] = f"{self.name}.supervision is false"
        elif not self.hidden_strength:
            idle[f"{self.name}.supervision"] = f"{self.name}.hidden_strength is 0"
        return idle

    def unit_importance(self, lesson: Lesson, layer: Layer, activations: Tensor) -> Tensor:
        if layer.dense:
            return class_separation(activations, *lesson.classes_within_task())  # Eq. 3.12
        return activations.mean(0)  # Eq. 3.8

    def before_task(self, lesson: Lesson) -> None:
        lesson._collects_dense = True
        first = next(layer for layer in lesson.network.layers if layer.dense)
        head = nn.Linear(first.units, lesson.classes)
        self._classifier = nn.Sequential(activation_of(lesson.protocol), head).to(lesson.device)

    def parameters(self) -> Iterable[Tensor]:
        return self._classifier.parameters() if self.supervision else ()

    def extra_loss(self, lesson: Lesson, batch: Batch) -> Tensor | None:
        if not self.supervision:
            return None
        logits = self._classifier(batch.dense[0])
        return self.hidden_strength * F.cross_entropy(logits, batch.targets)  # Eq. 3.16
