"""The reference: the same network, trained on all tasks at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from clmodels.data import Task
from clmodels.methods.shared.lesson import Lesson
from clmodels.outcome import Outcome, Scores
from clmodels.protocol import Protocol
from clmodels.speed.acceleration import PLAIN, Acceleration
from clmodels.tensors.images import to_pixels
from clmodels.tensors.streams import draw_batches, stream
from clmodels.training.evaluation import Scorer
from clmodels.training.loop import train_steps
from clmodels.training.task_by_task import Training


class Reference(Training):
    """One softmax over all the sequence's labels, scored within each task's classes.

    Its steps are cut into as many stretches as there are tasks, so that it saves like a run.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        protocol: Protocol,
        *,
        seed: int,
        device: str = "cpu",
        acceleration: Acceleration = PLAIN,
    ) -> None:
        super().__init__(tasks, protocol, seed, device, acceleration)
        labels = sorted({label for task in tasks for label in task.labels})
        column_of = {label: column for column, label in enumerate(labels)}
        columns = [[column_of[label] for label in task.labels] for task in tasks]
        self.network.add_head(len(labels))
        self._pixels = to_pixels(np.concatenate([task.train.pixels for task in tasks]), self.device)
        targets = [
            np.take(own, task.train.targets) for own, task in zip(columns, tasks, strict=True)
        ]
        self._targets = torch.tensor(np.concatenate(targets)).to(self.device)
        self._scorers = {
            split: Scorer(tasks, split, columns, labels, self.device) for split in tasks[0].splits
        }
        steps = protocol.reference_steps or protocol.steps * len(tasks)
        order = stream(seed, "reference batches")
        batches = draw_batches(len(self._pixels), protocol.batch_size, steps, order)
        self._stretches = batches.tensor_split(len(tasks))
        self._scores: dict[str, tuple[list[float], list[float]]] = {}

    def _learn(self, task: int) -> None:
        network = self.network
        lesson = Lesson(task, self._pixels, self._targets, network, network.head(0), self.protocol)
        for _ in train_steps(
            lesson, (), self._stretches[task],
            0, self._optimizer_state, self.acceleration, self._give_up_graph,
        ):  # fmt: skip
            pass
        self._optimizer_state = lesson.optimizer.state
        if task == len(self.tasks) - 1:
            with self._stopwatch.paused():
                self._scores = {
                    split: scorer.score(network, len(self.tasks))
                    for split, scorer in self._scorers.items()
                }

    def outcome(self) -> Outcome:
        scores = {
            split: Scores([list(multi)], [list(single)], list(self._scorers[split].images))
            for split, (multi, single) in self._scores.items()
        }
        return Outcome(scores, self._stopwatch.seconds)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"scores": dict(self._scores)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._scores = dict(state["scores"])
