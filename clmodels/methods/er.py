"""Experience replay with reservoir sampling (Riemer et al., 2019; Chaudhry et al., 2019)."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from clmodels.methods.shared.abilities import KnowsGradient
from clmodels.methods.shared.buffer import Reservoir
from clmodels.methods.shared.lesson import Batch, Lesson
from clmodels.options import option


@dataclass
class ER(Reservoir, KnowsGradient):
    """Trains on a batch of stored images together with each new batch."""

    strength: float = option(1.0, "The weight of a stored image; a new one has 1", at_least=0)

    def extra_images(self, lesson: Lesson, step: int) -> Tensor | None:
        return self.draw(lesson) if self.strength else None

    def task_loss(self, lesson: Lesson, batch: Batch) -> Tensor | None:
        """One weighted mean over both batches. Adding two means would double the step."""
        if batch.extra_features is None:
            return None
        stored = self.strength * batch.extra_features.shape[0]
        new = F.cross_entropy(batch.logits, batch.targets)
        old = self.replay_loss(lesson, batch.extra_features)
        return new.lerp(old, stored / (stored + batch.index.shape[0]))

    @property
    def knows_gradient(self) -> bool:
        return self.strength > 0

    def logit_gradient(self, logits: Tensor, targets: Tensor) -> Tensor:
        errors, new = self.errors(logits, targets), targets.shape[0]
        if self.strength != 1:
            errors[new:].mul_(self.strength)
        return errors.div_(new + self.strength * (logits.shape[0] - new))
