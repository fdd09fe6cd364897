"""A reproduction from start to end: say its cost, tune, train, and compare."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from sweep.cli.command import DONE
from sweep.cli.values import spell
from sweep.plan.build import make_plan
from sweep.plan.cost import Kind, count_steps, describe_time, pace, runs_left
from sweep.plan.place import Place
from sweep.results import Results
from sweep.session import run_sweep
from sweep.store.folder import Store
from sweep.store.lock import already_running, driver_pid
from sweep.store.records import Setting
from sweep.thesis.experiments import Exhibit
from sweep.thesis.launches import Launch, Launches
from sweep.thesis.request import Request

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reproduction:
    request: Request
    place: Place
    console: Console

    @property
    def protocol(self) -> str:
        return self.request.protocol(has_gpu=self.place.has_gpu)

    def run(self) -> int:
        titles = ", ".join(exhibit.title for exhibit in self.request.exhibits)
        self._say(f"{titles}: protocol={self.protocol}, on {self.place.description}")
        self._say(*self._cost())
        if self.request.settings.dry_run:
            return DONE
        for exhibit in self.request.exhibits:
            launches = self.request.launches(exhibit.experiment, self.protocol)
            status, finished = self._train(exhibit, launches)
            self._compare(exhibit, launches)
            if not finished:
                self._say(f"It is unfinished. To resume:\n  {self.request.command(self.protocol)}")
                return status
        return DONE

    def _cost(self) -> list[str]:
        """Planning every launch also finds any bad input before the first one starts."""
        counted: dict[Path, Counter[Kind]] = defaultdict(Counter)
        paces: dict[Path, tuple[float, str]] = {}
        seconds, bases = 0.0, []
        for launch in {each.config: each for each in self._foreseen()}.values():
            plan = make_plan(launch.request(), self.place)
            for note in (note for images in plan.images.values() for note in images.notes):
                log.warning("%s", note)
            if new := runs_left(plan.job, plan.stored) - counted[launch.folder]:
                counted[launch.folder] += new
                if launch.folder not in paces:
                    paces[launch.folder] = pace(plan, self.place)
                a_step, basis = paces[launch.folder]
                seconds += count_steps(plan.job, new) * a_step
                bases.append(basis)
        if not bases:
            return ["All its runs are done."]
        runs = sum(each.total() for each in counted.values())
        heading = f"At most {runs:,} runs are left, tuning and references included."
        return [heading, *describe_time(plan.job, seconds, max(bases, key=len))]

    def _foreseen(self) -> Iterator[Launch]:
        for exhibit in self.request.exhibits:
            launches = self.request.launches(exhibit.experiment, self.protocol)
            if exhibit.kind == "figure":
                yield launches.figure(exhibit)
                continue
            strengths: dict[str, Setting] = {}
            if tuning := launches.tuning(exhibit.methods):
                yield tuning
                if not self._is_done(tuning):  # the strengths are unknown, so nothing counts yet
                    yield from (each.apart() for each in launches.table(exhibit, {}))
                    continue
                strengths = launches.strengths(exhibit.methods, _load(tuning.folder))
            yield from launches.table(exhibit, strengths)

    def _train(self, exhibit: Exhibit, launches: Launches) -> tuple[int, bool]:
        """The last sweep's exit status, and whether all are finished."""
        for launch in self._in_turn(exhibit, launches):
            if self._is_done(launch):
                continue
            job = make_plan(launch.request(), self.place).job
            if not self.place.cluster and driver_pid(job.store):
                raise already_running(job.store)
            launch.write_config()
            self._say(f"Training {job.folder}")
            resume = self.request.command(self.protocol)
            status = run_sweep(job, self.place, self.console, resume=resume, summary=False)
            if not self._is_done(launch):
                return status, False
        return DONE, True

    def _in_turn(self, exhibit: Exhibit, launches: Launches) -> Iterator[Launch]:
        """Each is made only once the one before it is done."""
        if exhibit.kind == "figure":
            yield launches.figure(exhibit)
            return
        strengths: dict[str, Setting] = {}
        if tuning := launches.tuning(exhibit.methods):
            yield tuning
            strengths = launches.strengths(exhibit.methods, _load(tuning.folder))
            chosen = (f"{name} {spell(*each.values())}" for name, each in strengths.items())
            self._say(f"Strengths tuned on {exhibit.experiment.seq}: {', '.join(chosen)}")
        yield from launches.table(exhibit, strengths)

    def _is_done(self, launch: Launch) -> bool:
        plan = make_plan(launch.request(), self.place)
        return not runs_left(plan.job, plan.stored)

    def _compare(self, exhibit: Exhibit, launches: Launches) -> None:
        from sweep.thesis.comparison import compare  # matplotlib would delay the first run

        folder = launches.figure(exhibit).folder if exhibit.kind == "figure" else launches.folder
        if Store(folder).exists():
            compare(exhibit, launches, _load(folder), self.console)

    def _say(self, *lines: str) -> None:
        self.console.print(*lines, sep="\n", soft_wrap=True)


def _load(folder: Path) -> Results:
    return Results.load(Store(folder))
