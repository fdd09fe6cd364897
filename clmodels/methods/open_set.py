"""Binary losses with unlabelled negatives (thesis section 5.2.2)."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from clmodels.methods.shared.abilities import SharesBatches
from clmodels.methods.shared.lesson import Batch, Lesson, Likelihood
from clmodels.methods.shared.method import Method
from clmodels.options import option
from clmodels.protocol import Protocol
from clmodels.tensors.streams import draw_batches


@dataclass
class OpenSet(Method, SharesBatches):
    """Teaches each class's output to reject all other images, so that heads can be compared."""

    revision = 2
    neutral = {"strength": 0, "binary": False}  # noqa: RUF012
    tunings = ("scratch", "all", "lora")
    later_options = ()

    strength: float = option(1.0, "Weight of an unlabelled image; 0 uses none", at_least=0)
    binary: bool = option(True, "One binary loss per class, instead of the softmax")
    positive_weight: float = option(10.0, "Weight of a class's own images", above=0)
    unlabelled_share: float | None = option(
        None,
        "Share of a batch that is unlabelled, added to the task's images; "
        "with none, each batch is drawn from both sets together",
        above=0,
        at_most=0.95,
        by_protocol={"quick": 0.5},  # pooled, its few small batches would hardly show the task
    )
    source: str = option("stl10", "The data set or folder that gives the unlabelled images")

    @property
    def unlabelled_source(self) -> str | None:
        return self.source if self.strength > 0 else None

    @property
    def likelihood(self) -> Likelihood:
        return "binary" if self.binary else "softmax"

    def idle_keys(self, protocol: Protocol) -> dict[str, str]:
        idle = super().idle_keys(protocol)
        if not self.binary:
            idle["open-set.positive_weight"] = "open-set.binary is false"
        if not self.strength:
            of_unlabelled = "open-set.unlabelled_share", "open-set.source"
            idle |= dict.fromkeys(of_unlabelled, "open-set.strength=0 uses no unlabelled image")
        return idle

    def places_taken(self, lesson: Lesson) -> int:
        if self.unlabelled_share or not self.unlabelled_source or lesson.unlabelled is None:
            return 0
        size, pool = lesson.protocol.batch_size, len(lesson.unlabelled) + len(lesson.pixels)
        return min(max(1, round(size * len(lesson.unlabelled) / pool)), size - 1)

    def before_task(self, lesson: Lesson) -> None:
        if not self.unlabelled_source or lesson.unlabelled is None:
            return
        if share := self.unlabelled_share:
            labelled = min(lesson.protocol.batch_size, len(lesson.pixels))
            size = max(1, round(labelled * share / (1 - share)))
        else:
            size = self.places_taken(lesson)
        batches = draw_batches(len(lesson.unlabelled), size, lesson.protocol.steps)
        self._batches = batches.to(lesson.device)

    def extra_images(self, lesson: Lesson, step: int) -> Tensor | None:
        if not self.unlabelled_source or lesson.unlabelled is None:
            return None
        return lesson.augmented(lesson.unlabelled[self._batches[step]])

    def task_loss(self, lesson: Lesson, batch: Batch) -> Tensor | None:
        """Eqs. 5.8 and 5.9: for each unit the mean over the batch, summed over the units."""
        if not self.binary and batch.extra_features is None:
            return None
        logits, count = batch.logits, len(batch.logits)
        if self.binary:
            own = F.one_hot(batch.targets, lesson.classes)
            as_positive, as_negative = F.softplus(-logits), F.softplus(logits)  # −log p, −log(1−p)
            total = (self.positive_weight * own * as_positive + (1 - own) * as_negative).sum()
        else:
            total = F.cross_entropy(logits, batch.targets, reduction="sum")
        if batch.extra_features is not None:
            total = total + self.strength * F.softplus(lesson.head(batch.extra_features)).sum()
            count += len(batch.extra_features)
        return total / count
