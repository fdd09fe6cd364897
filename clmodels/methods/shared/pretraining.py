"""What the three kinds of pre-training share (thesis section 4.1.2)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.method import EVERY_SCENARIO, Method
from clmodels.options import option


@dataclass
class Pretraining(Method, ABC):
    """Trains the backbone on an auxiliary task from the first task's images, before that task."""

    scenarios = EVERY_SCENARIO
    tunings = ("scratch",)
    role = "pre-train the backbone"

    # Adam ignores the scale of a lone loss, so the length is what makes it stronger.
    strength: int = option(
        400, "Epochs of pre-training", at_least=0, at_most=10**6, by_protocol={"quick": 40}
    )

    @abstractmethod
    def pretrain(self, lesson: Lesson) -> None: ...

    def before_task(self, lesson: Lesson) -> None:
        if lesson.task == 0:
            self.pretrain(lesson)
