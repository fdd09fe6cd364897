"""Scoring a network on the tasks so far, with and without the task's identity."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from clmodels.data import Task
from clmodels.errors import InputError
from clmodels.networks.network import Network
from clmodels.tensors.images import placed
from clmodels.training.pulls import Hits


class Scorer:
    """One split of every task. A task's images are on the device only while it is scored.

    `columns[j]` lists task `j`'s classes among the outputs of all heads side by side, and
    `labels` says which class each of those outputs stands for.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        split: str,
        columns: Sequence[Sequence[int]],
        labels: Sequence[int],
        device: torch.device,
    ) -> None:
        self._splits = [task.splits[split] for task in tasks]
        self.images = list(map(len, self._splits))
        if 0 in self.images:
            empty = tasks[self.images.index(0)].name
            raise InputError(f"Task {empty} has no {split} image. Give it at least one.")
        self._targets = [torch.tensor(images.targets).to(device) for images in self._splits]
        self._columns = [torch.tensor(own, device=device) for own in columns]
        self._labels = torch.tensor(labels, device=device)

    def score(self, network: Network, tasks: int) -> tuple[list[float], list[float]]:
        """The accuracy on each of the first `tasks` tasks, with its identity and without."""
        given, without = self.hits(network, tasks)
        return percent(given), percent(without)

    def hits(
        self, network: Network, tasks: int, *, single_head: bool = True
    ) -> tuple[list[Hits], list[Hits]]:
        """The right answers in each of the first `tasks` tasks, with its identity and without.

        Where the latter takes a second pass, `single_head=False` leaves it empty.
        """
        own_statistics = range(len(network.task_statistics))
        single_head = single_head or not own_statistics
        multi, single = [], []
        with network.evaluating():
            latest = network.fast_features()
            for task in range(tasks):
                pixels = placed(self._splits[task].pixels, network.device)
                targets, columns = self._targets[task], self._columns[task]
                if single_head or task not in own_statistics:
                    scores = network.scores(network.map_images(latest, pixels))
                if single_head:  # may not know the task, and so not its statistics either
                    single.append(self._labels[scores.argmax(1)] == self._labels[columns[targets]])
                if task in own_statistics:
                    with network.statistics_of(task):
                        scores = network.scores(network.map_images(network.fast_features(), pixels))
                if network.protocol.scenario == "domain":  # which classes it lacks is not given
                    multi.append(single[-1])
                else:
                    multi.append(scores[:, columns].argmax(1) == targets)
        return _fetched(multi), _fetched(single)


def percent(hits: list[Hits]) -> list[float]:
    return [100 * int(own.sum()) / len(own) for own in hits]


def _fetched(hits: list[Tensor]) -> list[Hits]:
    """In one transfer from the device."""
    ends = np.cumsum([*map(len, hits)])
    return np.split(torch.cat(hits).cpu().numpy(), ends[:-1]) if hits else []
