"""Weight aligning (Zhao et al., 2020)."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from clmodels.methods.shared.exemplars import Herding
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
        self._teacher = None
        if lesson.task and self.strength:
            self._teacher = Teacher(lesson, lambda logits: (logits / self.temperature).softmax(-1))

    def task_loss(self, lesson: Lesson, batch: Batch) -> Tensor | None:
        """Distillation has the old classes' share of the loss."""
        if self._teacher is None:
            return None
        wanted = self._teacher(batch)[:, 0]
        old = wanted.shape[1]
        distilled = F.cross_entropy(batch.logits[:, :old] / self.temperature, wanted)
        own = F.cross_entropy(batch.logits, batch.targets)
        return own.lerp(self.strength * distilled, old / lesson.network.heads.seen)

    def fit(self, lesson: Lesson) -> None:
        heads = lesson.network.heads
        if self._teacher and self.align and heads.seen_before < heads.seen:
            weight = heads.linear(0).weight.detach()
            old, new = weight[: heads.seen_before], weight[heads.seen_before : heads.seen]
            new *= old.norm(dim=1).mean() / new.norm(dim=1).mean()

    def after_task(self, lesson: Lesson) -> None:
        if self.strength:
            self.store_exemplars(lesson)
