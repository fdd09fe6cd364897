"""A run's accuracies as they are taken, on every split that its tasks carry."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from clmodels.data import Task
from clmodels.networks.network import Network
from clmodels.outcome import Interim, Scores
from clmodels.training.evaluation import Scorer, percent
from clmodels.training.pulls import Groups, Hits, RunPulls


class RunScores:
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

    def after(self, task: int, interim_step: int | None) -> None:
        """With an `interim_step`, these scores also count among those during the task."""
        for split, scorer in self._scorers.items():
            scores = self.by_split[split]
            also_interim = bool(interim_step) and split == self._interim_split
            wanted = also_interim or task == self._tasks - 1
            hits = scorer.hits(self._network, task + 1, single_head=wanted)
            given, without = map(percent, hits)
            scores.accuracy.append(list(without) if self._among_all else given)
            scores.single_head.append(without)
            if self._among_all:
                scores.task_aware.append(given)
            if also_interim and interim_step:
                scores.during.append(Interim(task, interim_step, scores.accuracy[-1], without))
            # A run that went on from an older release's checkpoint lacks its first tasks' pulls.
            if split == "test" and self._groups and len(self._pulls.learned) == task:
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
        self._pulls = RunPulls(**deepcopy(state.get("pulls", {})))
