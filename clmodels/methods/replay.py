"""Replay from a small memory (thesis Algorithm 2)."""

from dataclasses import dataclass

import torch.nn.functional as F

from clmodels.methods.shared.dissimilarity import dissimilarity
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.memory import Memory
from clmodels.options import option

LEAST_RATE = 0.1  # of adaptive replay, as a share of the full rate


@dataclass
class Replay(Memory):
    """Rehearses a few earlier images, in updates of the backbone alone."""

    later_options = ("strength", "interval", "steps", "adaptive", "update")
    starts_as_vanilla = True

    strength: float = option(1.0, "The weight of the rehearsal loss", at_least=0)
    interval: int = option(1, "r: training steps between rehearsals", at_least=1, at_most=10**9)
    steps: int = option(1, "s: updates in each rehearsal", at_least=1, at_most=1000)
    adaptive: bool = option(False, "Rehearse less often if the new task is similar to the memory")
    update: bool = option(True, "If false, a rehearsal only updates the batch-norm statistics")

    def before_task(self, lesson: Lesson) -> None:
        self._rehearsals = {}
        if lesson.task == 0 or self.strength == 0:
            return
        rate = max(dissimilarity(self.pixels, lesson.pixels), LEAST_RATE) if self.adaptive else 1
        interval = round(self.interval / rate)
        due = range(interval - 1, lesson.protocol.steps, interval)
        batches = self.draw(lesson, len(due) * self.steps).unflatten(0, (len(due), self.steps))
        self._rehearsals = dict(zip(due, batches, strict=True))

    def after_step(self, lesson: Lesson, step: int) -> None:
        for index in self._rehearsals.get(step, ()):
            features = lesson.network.features(lesson.augmented(self.pixels[index]))
            if self.update:
                logits = self.own_logits(lesson, features, index)
                loss = self.strength * F.cross_entropy(logits, self.targets[index])
                lesson.log("rehearsal", loss)
                lesson.update_core(loss)
