"""Supervised pre-training, in the two versions of thesis section 4.3.3."""

from dataclasses import dataclass

import torch
from torch import Tensor

from clmodels.methods.shared.clusters import CLUSTERS, ClusterHeads
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.pretraining import Pretraining


@dataclass
class PreSV1(Pretraining):
    """Starts from a backbone that has learned all clusterings of the first task's images."""

    name = "pre-s-v1"
    later_options = ()

    def pretrain(self, lesson: Lesson) -> None:
        heads = ClusterHeads(lesson)

        def loss(_epoch: int, index: Tensor) -> Tensor:
            return heads.losses(lesson.network.features(lesson.images(index)), index).sum()

        lesson.pretrain(loss, heads.parameters(), self.strength)


@dataclass
class PreSV2(Pretraining):
    """Like pre-s-v1, but learns one clustering at a time, drawn again every two epochs."""

    name = "pre-s-v2"
    later_options = ()

    def pretrain(self, lesson: Lesson) -> None:
        heads = ClusterHeads(lesson)
        curriculum = torch.randint(len(CLUSTERS), (self.strength // 2 + 1,)).tolist()

        def loss(epoch: int, index: Tensor) -> Tensor:
            losses = heads.losses(lesson.network.features(lesson.images(index)), index)
            return losses[curriculum[epoch // 2]]

        lesson.pretrain(loss, heads.parameters(), self.strength)
