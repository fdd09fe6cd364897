"""Supervised auxiliary tasks (thesis Eq. 4.2)."""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from clmodels.methods.shared.clusters import ClusterHeads
from clmodels.methods.shared.lesson import Batch, Lesson
from clmodels.methods.shared.method import EVERY_SCENARIO, Method
from clmodels.options import option


@dataclass
class AuxS(Method):
    """Also trains the features to predict each image's k-means clusters."""

    scenarios = EVERY_SCENARIO
    tunings = ("scratch", "all", "lora")
    later_options = ("decay",)

    strength: float = option(
        1e-3, "λ, the weight of the clusters' losses", at_least=0, by_protocol={"quick": 0.1}
    )
    decay: float = option(6.0, "λ is divided by this after each task", at_least=1)

    def before_task(self, lesson: Lesson) -> None:
        self._heads = ClusterHeads(lesson)

    def parameters(self) -> Iterable[Tensor]:
        return self._heads.parameters()

    def extra_loss(self, lesson: Lesson, batch: Batch) -> Tensor:
        weight: float = self.strength * self.decay**-lesson.task
        return weight * self._heads.losses(batch.features, batch.index).sum()
