"""The loss of the methods that adapt a pretrained backbone without any stored image."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clmodels.methods.shared.lesson import Batch, Lesson
from clmodels.methods.shared.method import Method
from clmodels.networks.heads import ABSENT
from clmodels.protocol import Protocol


@dataclass
class CurrentClasses(Method):
    """Its cross-entropy covers the task's own classes, whatever `protocol.loss_over` says."""

    scenarios = ("class",)

    def idle_keys(self, protocol: Protocol) -> dict[str, str]:
        idle = super().idle_keys(protocol)
        if not self.is_off:
            idle["loss_over"] = f"the loss of {self.name} always covers the task's own classes"
        return idle

    def before_task(self, lesson: Lesson) -> None:
        own = lesson.network.heads.columns[lesson.task]
        others = [output not in own for output in range(lesson.classes)]
        self._others = torch.tensor(others).to(lesson.device)

    def task_loss(self, lesson: Lesson, batch: Batch) -> Tensor | None:
        return F.cross_entropy(batch.logits.masked_fill(self._others, ABSENT), batch.targets)
