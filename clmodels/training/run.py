"""A run: one method at one setting, trained through a sequence on one seed."""

from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy
from dataclasses import asdict
from itertools import count
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from clmodels.data import Task
from clmodels.errors import InputError, match_name
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.method import Method
from clmodels.networks.network import Network
from clmodels.outcome import Interim, Outcome, Scores
from clmodels.own_code.imports import load_object
from clmodels.probes import Probes
from clmodels.probes.drift import DriftProbe
from clmodels.probes.units import UnitProbe
from clmodels.protocol import PER_TASK, NormStats, Protocol, is_own
from clmodels.speed.acceleration import PLAIN, Acceleration
from clmodels.speed.devices import computing
from clmodels.tensors.images import to_pixels
from clmodels.tensors.state import count_bytes, snapshot
from clmodels.tensors.streams import draw_batches, seeded, stream
from clmodels.training.evaluation import Scorer
from clmodels.training.first_tasks import FirstTasks, digest, first_task_setting
from clmodels.training.loop import train_steps
from clmodels.training.task_by_task import Training


def check_run(method: Method, protocol: Protocol) -> None:
    """Raise `InputError` if the network can't be built, or the method can't work with it."""
    network = Network(protocol, seed=0)
    with seeded(network.device, "check"):
        for part in method.fresh().parts:
            part.start(network, protocol)


class Run(Training):
    """Trains a fresh copy of `method`, and scores every split that the tasks carry."""

    def __init__(
        self,
        tasks: Sequence[Task],
        method: Method,
        protocol: Protocol,
        *,
        seed: int,
        norm_stats: NormStats = "shared",
        device: str = "cpu",
        probes: Probes = Probes(),  # noqa: B008
        unlabelled: NDArray[np.uint8] | None = None,
        first_tasks: FirstTasks | None = None,
        acceleration: Acceleration = PLAIN,
    ) -> None:
        super().__init__(tasks, protocol, seed, device, acceleration)
        self.method = method.fresh()
        self.norm_stats = match_name(norm_stats, get_args(NormStats), "norm_stats")
        if self.norm_stats == "per-task-affine":
            self.network.give_tasks_their_own_affine()
        self._unlabelled = None
        if source := method.unlabelled_source:
            if unlabelled is None or not len(unlabelled):
                raise InputError(
                    f"{method.name} needs unlabelled images from {source}. Pass unlabelled=IMAGES."
                )
            self._unlabelled = to_pixels(unlabelled, self.device)
        self._call_parts("start", lambda part: part.start(self.network, protocol))

        numbers = count()
        columns = [[next(numbers) for _ in task.labels] for task in tasks]
        labels = [label for task in tasks for label in task.labels]
        self._scorers = {
            split: Scorer(tasks, split, columns, labels, self.device) for split in tasks[0].splits
        }
        self._scores = {name: Scores([], [], each.images) for name, each in self._scorers.items()}
        self._every = probes.every
        self._interim_split = "test" if "test" in self._scorers else next(iter(self._scorers), None)
        self._drift = DriftProbe(tasks, self.network) if probes.drift else None
        self._units = UnitProbe(len(tasks)) if probes.units else None

        self._first_tasks = first_tasks
        self._first_task_key: Hashable | None = None
        self._first_steps_key: Hashable | None = None
        if first_tasks is not None:
            code = load_object(protocol.network) if is_own(protocol.network) else None
            machine = self.device, acceleration, torch.get_num_threads()
            images = digest(tasks, unlabelled if source else None)
            conditions = images, protocol, code, seed, probes, machine
            if setting := first_task_setting(self.method):
                self._first_task_key = setting, self.norm_stats, conditions
            if all(part.starts_as_vanilla for part in self.method.parts):
                self._first_steps_key = conditions

    def _advance(self) -> None:
        cache, key = self._first_tasks, self._first_task_key
        if self.done or cache is None or key is None:
            super()._advance()
        elif state := cache._recall(key):
            self.load_state_dict(state)  # with the seconds that the task took
        else:
            super()._advance()
            cache._remember(key, self.state_dict())

    def _learn(self, task: int) -> None:
        network, protocol, train = self.network, self.protocol, self.tasks[task].train
        head = network.add_head(len(self.tasks[task].classes))
        pixels = to_pixels(train.pixels, self.device)
        targets = torch.tensor(train.targets).to(self.device)
        lesson = Lesson(
            task, pixels, targets, network, head, protocol, self._unlabelled, self.method.likelihood
        )

        network.train()
        self._call_parts("before task", lambda part: part.before_task(lesson))
        if task == 0 and self._first_tasks is not None and self._first_steps_key:
            self._share_steps(lesson, self._first_tasks)
        else:
            self._take_steps(lesson)
        self._call_parts("after task", lambda part: part.after_task(lesson))

        with self._stopwatch.paused():
            self._score_after(task)
        if self.norm_stats in PER_TASK:
            network.task_statistics.append(snapshot(network.statistics(), self.device))
        network.statistics_frozen = self.norm_stats == "frozen"
        with self._stopwatch.paused():
            if self._drift:
                self._drift.after_task(lesson)
            if self._units:
                self._units.after_task(lesson, self.method.parts)

    def _take_steps(self, lesson: Lesson) -> None:
        protocol = self.protocol
        order = stream(self.seed, "batches", lesson.task)
        size = protocol.batch_size - max(part._places_taken(lesson) for part in self.method.parts)
        batches = draw_batches(len(lesson.pixels), size, protocol.steps, order)
        for step in train_steps(
            lesson, self.method.parts, batches,
            protocol.warmup_steps, self._optimizer_state, self.acceleration, self._give_up_graph,
        ):  # fmt: skip
            if self._every and step % self._every == 0 and step < protocol.steps:
                self._score_during(lesson.task, step)
        if protocol.keep_optimizer:
            self._optimizer_state = lesson.optimizer.state[:1]  # the backbone's: each head is new

    def _share_steps(self, lesson: Lesson, cache: FirstTasks) -> None:
        if state := cache._recall(self._first_steps_key):
            self.network.load_state_dict(state["network"])
            self._optimizer_state = snapshot(state["optimizer"])
            self._scores = deepcopy(state["scores"])
            self._stopwatch.seconds += state["seconds"]
            return
        before = self._stopwatch.read()
        self._take_steps(lesson)
        with self._stopwatch.paused():
            state = {
                "network": snapshot(dict(self.network.state_dict())),
                "optimizer": snapshot(self._optimizer_state),
                "scores": deepcopy(self._scores),
                "seconds": self._stopwatch.seconds - before,
            }
            cache._remember(self._first_steps_key, state)

    def _call_parts(self, moment: str, call: Callable[[Method], None]) -> None:
        """Each method draws from a stream of its own, which leaves the loop's as vanilla's."""
        for part in self.method.parts:
            with seeded(self.device, self.seed, part.name, moment, self.done):
                call(part)

    def _score_during(self, task: int, step: int) -> None:
        with self._stopwatch.paused(), seeded(self.device, self.seed, "score", task, step):
            if split := self._interim_split:
                scores = self._scorers[split].score(self.network, task + 1)
                self._scores[split].during.append(Interim(task, step, *scores))

    def _score_after(self, task: int) -> None:
        steps = self.protocol.steps
        on_interval = self._every is not None and steps % self._every == 0
        for split, scorer in self._scorers.items():
            also_interim = on_interval and split == self._interim_split
            wanted = also_interim or task == len(self.tasks) - 1
            multi, single = scorer.score(self.network, task + 1, single_head=wanted)
            self._scores[split].accuracy.append(multi)
            self._scores[split].single_head.append(single)
            if also_interim:
                self._scores[split].during.append(Interim(task, steps, multi, single))

    def outcome(self) -> Outcome:
        kept = [part.kept_state() for part in self.method.parts]
        with computing(self.device, self.acceleration):
            drift = self._drift.result() if self._drift else None
        return Outcome(
            deepcopy(self._scores),
            self._stopwatch.seconds,
            stored_bytes=count_bytes([kept, self.network.task_statistics]),
            drift=drift,
            free_capacity=deepcopy(self._units.free_capacity) if self._units else {},
            units=list(self._units.units) if self._units else [],
        )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "method": [snapshot(part.kept_state()) for part in self.method.parts],
            "scores": {split: asdict(scores) for split, scores in self._scores.items()},
            "drift": self._drift.state_dict() if self._drift else None,
            "units": self._units.state_dict() if self._units else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for part, kept in zip(self.method.parts, state["method"], strict=True):
            part.load_kept_state(snapshot(kept, self.device))
        for split in self._scores:
            scores = deepcopy(state["scores"][split])
            scores["during"] = [Interim(**interim) for interim in scores["during"]]
            self._scores[split] = Scores(**scores)
        if self._drift:
            self._drift.load_state_dict(state["drift"])
        if self._units:
            self._units.load_state_dict(state["units"])
