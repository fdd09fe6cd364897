"""The drift probe: how far the backbone moves from task to task (thesis section 4.2)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clmodels.data import Task
from clmodels.methods.shared.lesson import Lesson
from clmodels.networks.network import Network
from clmodels.outcome import Drift
from clmodels.tensors.images import to_pixels
from clmodels.tensors.state import snapshot
from clmodels.tensors.streams import seeded

SAMPLE = 500  # about this many training images, shared evenly among the tasks
LEAST_A_TASK = 20
DUMMY_CLASSES = 10


def kl_divergence(log_p: Tensor, log_q: Tensor) -> float:
    """Eq. 4.5: the mean over images of KL(p ‖ q), from log-probabilities."""
    log_p, log_q = log_p.double(), log_q.double()
    return max(0.0, float((log_p.exp() * (log_p - log_q)).sum(1).mean()))


class DriftProbe:
    def __init__(self, tasks: Sequence[Task], network: Network) -> None:
        self._network = network
        share = max(LEAST_A_TASK, SAMPLE // len(tasks))
        with seeded(torch.device("cpu"), network.seed, "drift"):
            self.dummy_head = nn.Linear(network.width, DUMMY_CLASSES).to(network.device)
            picks = [torch.randperm(len(task.train))[:share].numpy() for task in tasks]
        self.samples = [
            to_pixels(task.train.take(pick), network.device)
            for task, pick in zip(tasks, picks, strict=True)
        ]
        self._at_dummy: list[Tensor] = []  # log-probabilities after each task
        self._at_own: list[Tensor] = []
        self._weights: Tensor | None = None
        self._distance: list[float] = []
        self._angle: list[float] = []

    def after_task(self, lesson: Lesson) -> None:
        self._at_dummy.append(self._log_probabilities(self.dummy_head, torch.cat(self.samples)))
        self._at_own.append(self._at_own_head(lesson.task))
        held = lesson.network.follow()
        weights = snapshot(held.of_backbone)
        if self._weights is not None:
            if len(self._weights) < len(weights):  # some were thawed or added
                joined = torch.cat(held.backbone_in(held.as_joined()[0])).cpu()
                self._weights = torch.cat([self._weights, joined[len(self._weights) :]])
            before, after = self._weights.double(), weights.double()
            self._distance.append(float((after - before).norm()))
            cosine = float(F.cosine_similarity(before, after, dim=0)) if len(after) else 1.0
            self._angle.append(math.degrees(math.acos(max(-1.0, min(cosine, 1.0)))))
        self._weights = weights

    def result(self) -> Drift | None:
        after = self._at_dummy
        if not after:
            return None
        return Drift(
            one_step=list(map(kl_divergence, after, after[1:])),
            two_step=list(map(kl_divergence, after, after[2:])),
            first_to_last=kl_divergence(after[0], after[-1]),
            per_task=[
                kl_divergence(then, self._at_own_head(task))
                for task, then in enumerate(self._at_own)
            ],
            distance=list(self._distance),
            angle=list(self._angle),
        )

    def _at_own_head(self, task: int) -> Tensor:
        with self._network.statistics_of(task):
            return self._log_probabilities(self._network.head(task), self.samples[task])

    def _log_probabilities(self, head: nn.Module, pixels: Tensor) -> Tensor:
        with self._network.evaluating():
            features = self._network.map_images(self._network.fast_features(), pixels)
            return F.log_softmax(head(features), dim=1).cpu()

    def state_dict(self) -> dict[str, Any]:
        return {name: snapshot(getattr(self, name)) for name in _SAVED}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _SAVED:
            setattr(self, name, snapshot(state[name]))


_SAVED = ("_at_dummy", "_at_own", "_weights", "_distance", "_angle")
