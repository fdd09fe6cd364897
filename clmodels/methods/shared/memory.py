"""The memory of earlier images that replay and DER share."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.method import Method, kept
from clmodels.options import option
from clmodels.tensors.streams import draw_batches


@dataclass
class Memory(Method):
    """Keeps a share of each task's images, as evenly over its classes as it can."""

    role = "keep a memory of earlier images"

    budget: float = option(1.0, "Percent of each task's images to keep", above=0, at_most=100)

    pixels: Tensor = kept()
    targets: Tensor = kept()
    tasks: Tensor = kept()

    def memory_budget(self, images: int) -> int:
        return max(1, math.floor(images * self.budget / 100 + 1e-9))

    def after_task(self, lesson: Lesson) -> None:
        order = torch.randperm(len(lesson.targets))
        members = F.one_hot(lesson.targets.cpu()[order], lesson.classes)
        place_in_class = (members.cumsum(0) * members).sum(1)
        chosen = order[place_in_class.argsort(stable=True)][: self.memory_budget(len(order))]
        self.remember(lesson, chosen.to(lesson.device))

    def remember(self, lesson: Lesson, chosen: Tensor) -> None:
        self.pixels = joined(self.pixels, lesson.pixels[chosen])
        self.targets = joined(self.targets, lesson.targets[chosen])
        self.tasks = joined(self.tasks, torch.full_like(chosen, lesson.task))

    def draw(self, lesson: Lesson, count: int) -> Tensor:
        """Rows of places in the memory: all of it, or a batch, so that a step's cost is bounded."""
        return draw_batches(len(self.pixels), lesson.protocol.batch_size, count).to(lesson.device)

    def own_logits(self, lesson: Lesson, features: Tensor, index: Tensor) -> Tensor:
        """The logits of the remembered images `index`, each at its own task's head."""
        rows = torch.arange(len(index), device=lesson.device)
        return lesson.old_logits(features)[rows, self.tasks[index]]


def joined(earlier: Tensor | None, new: Tensor) -> Tensor:
    return new if earlier is None else torch.cat([earlier, new])
