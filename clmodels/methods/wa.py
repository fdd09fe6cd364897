"""Weight aligning (Zhao et al., 2020)."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from clmodels.methods.shared.exemplars import Herding, absent_classes
from clmodels.methods.shared.lesson import Batch, Lesson
from clmodels.methods.shared.teacher import Teacher
from clmodels.options import option


@dataclass
class WA(Herding):
    """Trains on exemplars with distillation, then scales the new classes' weights to the old."""

    later_options = ("temperature", "align")
    starts_as_vanilla = True

    strength: float = option(1.0, "Multiplies the weight of the distillation loss", at_least=0)
    temperature: float = option(2.0, "Temperature of both softmaxes", at_least=0.01, at_most=1000)
    align: bool = option(True, "If false, the new classes' weights are not scaled")

    def before_task(self, lesson: Lesson) -> None:
        self._old, self._teacher = absent_classes(lesson), None
        if len(self._old) and self.strength:
            self._teacher = Teacher(lesson, lambda logits: self._softened(logits).softmax(-1))

    def _softened(self, logits: Tensor) -> Tensor:
        return logits.index_select(-1, self._old) / self.temperature

    def task_loss(self, lesson: Lesson, batch: Batch) -> Tensor | None:
        """Distillation has the old classes' share of the loss."""
        if self._teacher is None:
            return None
        distilled = F.cross_entropy(self._softened(batch.logits), self._teacher(batch)[:, 0])
        own = F.cross_entropy(batch.logits, batch.targets)
        return own.lerp(self.strength * distilled, len(self._old) / lesson.network.heads.seen)

    def fit(self, lesson: Lesson) -> None:
        heads = lesson.network.heads
        if self._teacher and self.align:
            weight, new = heads.linear(0).weight.detach(), heads.columns[lesson.task]
            weight[new] *= weight[self._old].norm(dim=1).mean() / weight[new].norm(dim=1).mean()

    def after_task(self, lesson: Lesson) -> None:
        if self.strength:
            self.store_exemplars(lesson)
