"""Cumulative training: the upper bound."""

from dataclasses import dataclass

from torch import Tensor

from clmodels.methods.shared.buffer import Buffer
from clmodels.methods.shared.exemplars import with_stored
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.method import KEEPS_IMAGES, Method, kept
from clmodels.networks.network import Network
from clmodels.options import option
from clmodels.protocol import Protocol


@dataclass
class Cumulative(Method):
    """Stores every image, and trains on all tasks so far together."""

    scenarios = ("class", "domain")
    role = KEEPS_IMAGES
    neutral = {"keep": False}  # noqa: RUF012
    starts_as_vanilla = True

    keep: bool = option(True, "If false, nothing is stored, which is vanilla")

    memory: Buffer = kept()

    def start(self, network: Network, protocol: Protocol) -> None:
        self.memory = Buffer(0)  # it grows by just what is added

    def memory_budget(self, images: int) -> int:
        return images

    def training_set(self, lesson: Lesson) -> tuple[Tensor, Tensor] | None:
        if lesson.protocol.fits_head and len(self.memory):
            lesson.network.reset()  # a head that has learned fewer classes favours the new
        return with_stored(lesson, self.memory)

    def after_task(self, lesson: Lesson) -> None:
        if self.keep:
            self.memory.add({"pixels": lesson.pixels, "targets": lesson.targets})
