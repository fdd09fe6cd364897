"""What the methods with a buffer of a fixed number of images share."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clmodels.errors import InputError
from clmodels.methods.shared.buffer import Buffer, Examples
from clmodels.methods.shared.lesson import Batch, Lesson
from clmodels.methods.shared.method import EVERY_SCENARIO, KEEPS_IMAGES, Method, kept
from clmodels.networks.network import Network
from clmodels.options import option
from clmodels.protocol import MOST_IMAGES, Protocol


def examples_of(lesson: Lesson, index: Tensor) -> dict[str, Tensor]:
    """Some of the task's images as a buffer stores them: without augmentation."""
    index = index.to(lesson.device)
    tasks = torch.full_like(index, lesson.task)
    return {"pixels": lesson.take(index), "targets": lesson.targets[index], "tasks": tasks}


def require_room(method: Method, size: int, count: int, what: str) -> None:
    if size < count:
        raise InputError(
            f"{method.name} stores an equal number of images for each of the {count:,} {what}, "
            f"and buffer={size} is too small for that. Set buffer to at least {count}."
        )


@dataclass
class Buffered(Method):
    role = KEEPS_IMAGES

    buffer: int = option(500, "How many images are stored", at_least=1, at_most=MOST_IMAGES)

    memory: Buffer = kept()

    def start(self, network: Network, protocol: Protocol) -> None:
        self.memory = Buffer(self.buffer)

    def memory_budget(self, images: int) -> int:
        return min(images, self.buffer)


@dataclass
class Replaying(Buffered):
    """Draws a batch from the buffer at every step."""

    scenarios = EVERY_SCENARIO

    replay_batch: int | None = option(
        None,
        "Stored images replayed per step; auto is protocol.batch_size",
        at_least=2,
        at_most=65536,
        none_means="auto",
    )

    def before_task(self, lesson: Lesson) -> None:
        self.memory.reseed()
        self._drawn: Examples = {}

    def draw(self, lesson: Lesson, draws: int = 1) -> Tensor | None:
        """Choose this step's stored examples, and return their images, newly augmented."""
        if len(self.memory) < 2 and (lesson.network.norms or not len(self.memory)):
            self._drawn = {}  # batch norm needs two
            return None
        self._drawn = self.memory.draw(self.replay_batch or lesson.protocol.batch_size, draws)
        return lesson.augmented(self._drawn["pixels"])

    def replay_loss(self, lesson: Lesson, features: Tensor, rows: slice = slice(None)) -> Tensor:
        """The cross-entropy of the drawn examples, or of some of them."""
        logits = lesson.stored_logits(features, self._drawn["tasks"][rows])
        return F.cross_entropy(logits, self._drawn["targets"][rows])


@dataclass
class Reservoir(Replaying):
    """Offers every batch to its buffer, once the update is made."""

    def observe(self, lesson: Lesson, batch: Batch) -> None:
        self.memory.offer(batch.index.shape[0], lambda: self.examples(lesson, batch))

    def examples(self, lesson: Lesson, batch: Batch) -> dict[str, Tensor]:
        return examples_of(lesson, batch.index)

    @property
    def knows_gradient(self) -> bool:
        """Whether it has a `logit_gradient`. Not where it must match vanilla exactly."""
        return False

    def logit_gradient(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Of its whole loss, for the logits of the new images and then of the drawn ones."""
        raise NotImplementedError

    def errors(self, logits: Tensor, targets: Tensor) -> Tensor:
        """For the same rows, the gradient of each one's cross-entropy."""
        if self._drawn:
            targets = torch.cat([targets, self._drawn["targets"]])
        return logits.softmax(1).scatter_(1, targets.unsqueeze(1), -1, reduce="add")
