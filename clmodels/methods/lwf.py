"""Learning without forgetting (Li and Hoiem, 2018; thesis Eqs. 5.1 to 5.5)."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from clmodels.methods.shared.lesson import Batch, Lesson
from clmodels.methods.shared.method import EVERY_SCENARIO, Method
from clmodels.methods.shared.teacher import Teacher
from clmodels.options import option
from clmodels.protocol import Protocol


@dataclass
class LwF(Method):
    """Keeps the old heads' outputs on the new task's images close to their earlier values."""

    name = "lwf"
    scenarios = EVERY_SCENARIO
    later_options = ("strength", "temperature", "softmax")
    starts_as_vanilla = True

    strength: float = option(1.0, "λ, the weight of the distillation loss", at_least=0)
    temperature: float = option(2.0, "Temperature of both softmaxes", at_least=0.01, at_most=1000)
    softmax: Literal["per-head", "joint"] = option(
        "per-head", "One softmax for each old head, or one over all old classes"
    )

    def idle_keys(self, protocol: Protocol) -> dict[str, str]:
        idle = super().idle_keys(protocol)
        if protocol.scenario != "task":
            idle["lwf.softmax"] = f"under protocol.scenario={protocol.scenario} there is one head"
        return idle

    def before_task(self, lesson: Lesson) -> None:
        if lesson.task > 0:
            self._teacher = Teacher(lesson, lambda logits: self._softened(logits).softmax(-1))

    def extra_loss(self, lesson: Lesson, batch: Batch) -> Tensor | None:
        if lesson.task == 0:
            return None
        log_p = self._softened(lesson.old_logits(batch.features)).log_softmax(-1)
        wanted: Tensor = self._teacher(batch)
        return (wanted * log_p).sum() * (-self.strength / len(log_p))

    def _softened(self, logits: Tensor) -> Tensor:
        logits = logits / self.temperature
        return logits.flatten(1) if self.softmax == "joint" else logits
