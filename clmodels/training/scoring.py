"""Scoring the tasks so far, with and without the task's identity, and keeping a run's scores."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clmodels.data import Task
from clmodels.errors import InputError
from clmodels.networks.network import Network
from clmodels.outcome import Interim, Scores
from clmodels.tensors.images import placed
from clmodels.training.sampling_error import Groups, Hits, RunPulls

#: What `Scorer.hits` gives for each split.
HitsBySplit = dict[str, tuple[list[Hits], list[Hits]]]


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


class RunScores:
    """A run's accuracies as they are taken, on every split that its tasks carry."""

    def __init__(self, tasks: Sequence[Task], network: Network) -> None:
        self._network, self._tasks = network, len(tasks)
        self._among_all = network.protocol.scenario == "class"
        layout = network.heads.columns, network.heads.labels, network.device
        self._scorers = {split: Scorer(tasks, split, *layout) for split in tasks[0].splits}
        self._interim_split = "test" if "test" in self._scorers else next(iter(self._scorers), None)
        weights = [len(task.labels) for task in tasks] * self._among_all
        self.by_split = {
            split: Scores([], [], scorer.images, weights=weights)
            for split, scorer in self._scorers.items()
        }
        self._groups = Groups(tasks) if "test" in self._scorers else None
        self._pulls = RunPulls()

    def during(self, task: int, step: int) -> None:
        if split := self._interim_split:
            given, without = self._scorers[split].score(self._network, task + 1)
            accuracy = without if self._among_all else given
            self.by_split[split].during.append(Interim(task, step, accuracy, without))

    def hits_after(self, task: int, interim_step: int | None) -> HitsBySplit:
        found = {}
        for split, scorer in self._scorers.items():
            also_interim = bool(interim_step) and split == self._interim_split
            wanted = also_interim or task == self._tasks - 1
            found[split] = scorer.hits(self._network, task + 1, single_head=wanted)
        return found

    def add(self, task: int, interim_step: int | None, found: HitsBySplit) -> None:
        """With an `interim_step`, these scores also count among those during the task."""
        for split, hits in found.items():
            scores = self.by_split[split]
            given, without = map(percent, hits)
            scores.accuracy.append(list(without) if self._among_all else given)
            scores.single_head.append(without)
            if self._among_all:
                scores.task_aware.append(given)
            if interim_step and split == self._interim_split:
                scores.during.append(Interim(task, interim_step, scores.accuracy[-1], without))
            if split == "test" and self._groups:
                self._follow_pulls(scores, self._groups, *hits)

    def _follow_pulls(
        self, scores: Scores, groups: Groups, given: list[Hits], without: list[Hits]
    ) -> None:
        row = groups.pulls(without if self._among_all else given)
        if len(row) < self._tasks:
            self._pulls.add(scores, row)
        else:
            ends = row, groups.pulls(given), groups.pulls(without)
            scores.pulls.update(self._pulls.by_measure(scores, *ends))

    def state_dict(self) -> dict[str, Any]:
        state = {split: asdict(scores) for split, scores in self.by_split.items()}
        return state | {"pulls": asdict(self._pulls)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for split in self.by_split:
            scores = deepcopy(state[split])
            scores["during"] = [Interim(**interim) for interim in scores["during"]]
            self.by_split[split] = Scores(**scores)
        self._pulls = RunPulls(**deepcopy(state["pulls"]))
