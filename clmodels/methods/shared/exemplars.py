"""Buffers that hold equally many images of each class, and are trained on with the new task."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from clmodels.methods.shared.buffer import Buffer
from clmodels.methods.shared.buffered import Buffered, examples_of, require_room
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.memory import places_in_class
from clmodels.networks.network import Network
from clmodels.protocol import Protocol


def with_stored(lesson: Lesson, memory: Buffer) -> tuple[Tensor, Tensor] | None:
    """The task's pixels and targets, and then the buffer's."""
    if not len(memory):
        return None
    pixels = torch.cat([lesson.pixels, memory["pixels"].to(lesson.pixels.device)])
    return pixels, torch.cat([lesson.targets, memory["targets"]])


def herd(features: Tensor, count: int) -> list[int]:
    """Rows, each bringing the mean of those chosen so far closest to the mean of all."""
    mean, lengths = features.mean(0), features.square().sum(1)
    total, chosen = torch.zeros_like(mean), list[int]()
    for size in range(1, min(count, len(features)) + 1):
        distances = lengths + 2 * features @ (total - size * mean)  # but for a constant
        distances[chosen] = torch.inf
        chosen.append(int(distances.argmin()))
        total += features[chosen[-1]]
    return chosen


@dataclass
class Herding(Buffered):
    """Chooses exemplars by herding. When classes arrive, the others drop their last choices."""

    scenarios = ("class",)

    def start(self, network: Network, protocol: Protocol) -> None:
        require_room(self, self.buffer, len(network.heads.labels), "classes")
        super().start(network, protocol)

    def training_set(self, lesson: Lesson) -> tuple[Tensor, Tensor] | None:
        return with_stored(lesson, self.memory)

    def store_exemplars(self, lesson: Lesson) -> None:
        each = self.buffer // lesson.network.heads.seen
        features, targets = F.normalize(lesson.features()).cpu(), lesson.targets.cpu()
        members = [torch.nonzero(targets == target)[:, 0] for target in targets.unique()]
        chosen = torch.cat([rows[herd(features[rows], each)] for rows in members])
        self.memory.add(examples_of(lesson, chosen))
        places = places_in_class(self.memory["targets"].cpu())
        self.memory.keep(torch.nonzero(places < each)[:, 0])
