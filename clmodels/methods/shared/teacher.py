"""The network as it was before a task, for distillation."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

from clmodels.methods.shared.lesson import Batch, Lesson


class Teacher(nn.Module):
    """Make it in `before_task`. For a batch it gives `answer` of the earlier tasks' logits.

    Without augmentation an image is always the same, so its answer is computed only once.
    """

    answers: Tensor | None

    def __init__(self, lesson: Lesson, answer: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._answer = answer
        if lesson.protocol.augment == "none":
            self.register_buffer("answers", answer(lesson.old_logits(lesson.features())).detach())
        else:
            self.answers = None
            without_the_method = {id(lesson.network.rule): None}
            self.network = deepcopy(lesson.network, without_the_method).eval()

    def forward(self, batch: Batch) -> Tensor:
        if self.answers is not None:
            return self.answers[batch.index]
        with torch.no_grad():
            return self._answer(self.network.heads.old_logits(self.network.features(batch.images)))
