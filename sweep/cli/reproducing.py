"""A reproduction from start to end: say its cost, tune, train, and compare."""

import logging
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from clmodels.errors import InputError
from sweep import tracking
from sweep.cli.following import saying_how_to_resume, train_and_follow, write_final_report
from sweep.cli.overview import warn_of
from sweep.cli.preflight import check_before_launch
from sweep.errors import DONE, FAILED
from sweep.keys.spelling import seconds
from sweep.papers.launches import Launch
from sweep.papers.request import ReproduceRequest
from sweep.plan.build import make_plan
from sweep.plan.cost import Kind, describe_time, estimate, runs_left, timing_for
from sweep.plan.job import Job, Plan
from sweep.plan.machines import Place
from sweep.plan.timing import Timing
from sweep.store.lock import already_running, driver_pid
from sweep.store.merge import Unlike

log = logging.getLogger(__name__)


class Reproduction:
    def __init__(self, request: ReproduceRequest, place: Place, console: Console) -> None:
        self._request, self._place, self._console = request, place, console
        self._parts = request.parts(has_gpu=place.has_gpu)
        self._protocol = request.protocol(has_gpu=place.has_gpu)
        self._resume = request.command(self._protocol)
        self._started = time.monotonic()

    def run(self) -> int:
        titles = ("; " if self._request.settings.paper else ", ").join(
            part.title for part in self._parts
        )
        protocol = f"protocol={self._protocol}, " if self._protocol else ""
        self._say(f"{titles}: {protocol}on {self._place.description}")
        self._say(*self._cost())
        if self._request.settings.dry_run:
            return DONE
        stops = []
        for part in self._parts:
            statuses = map(self._train, part)
            stop = next((status for status in statuses if status is not None), None)
            part.compare(self._console)
            if stop is not None:
                stops.append(stop)
                if stop != FAILED:  # a failed run need not hold up the other tables
                    break
        if stops:
            self._say(f"The experiment is unfinished. To resume:\n  {self._resume}")
        return max(stops, default=DONE)

    def _cost(self) -> list[str]:
        """Planning every launch also finds any bad input before the first one starts."""
        foreseen = {launch.config: launch for part in self._parts for launch in part}
        counted: dict[Path, Counter[Kind]] = defaultdict(Counter)
        timings: dict[str, Timing] = {}
        estimates: list[tuple[float, str]] = []
        for launch in foreseen.values():
            plan = self._plan(launch)
            warn_of(plan.notes)
            if new := runs_left(plan.job, plan.stored) - counted[launch.folder]:
                counted[launch.folder] += new
                protocol = repr(plan.job.header.protocol)
                timing = timings.setdefault(protocol, timing_for(plan.job, self._place))
                estimates.append(estimate(plan, self._place, new, timing))
        if not estimates:
            return ["All runs are already done."]
        runs = sum(each.total() for each in counted.values())
        total = sum(seconds for seconds, _ in estimates)
        most_guarded = max((basis for _, basis in estimates), key=len)
        return [
            f"{runs:,} runs are left, including any references and tuning.",
            *describe_time(plan.job, total, most_guarded),
        ]

    def _train(self, launch: Launch) -> int | None:
        """None once all its runs are done, and else the status with which it stopped."""
        plan = self._plan(launch)
        if not runs_left(plan.job, plan.stored):
            return None
        if (job := self._within_budget(plan.job)) is None:
            log.warning("time_budget is used up, so the experiment stops here.")
            return DONE
        if not self._place.cluster and driver_pid(job.store):
            raise already_running(job.store)
        launch.write_config()
        self._say(f"Training {job.folder}")
        place, console = self._place, self._console
        check_before_launch(job, place)
        with saying_how_to_resume(self._resume, place, console), tracking.following(job.store):
            status, found = train_and_follow([replace(plan, job=job)], place, console)
            results = next(iter(found), None)
            if results:
                write_final_report(results)
        return status if runs_left(job, results) else None

    def _within_budget(self, job: Job) -> Job | None:
        """`time_budget` is for the whole command, so a launch gets what is left of it."""
        if not (budget := job.where.scheduling.time_budget):
            return job
        left = seconds(budget, "time_budget") - (time.monotonic() - self._started)
        scheduling = replace(job.where.scheduling, time_budget=f"{left:.1f}s")
        return job.replace(where=job.where.replace(scheduling=scheduling)) if left > 0 else None

    def _plan(self, launch: Launch) -> Plan:
        try:
            return make_plan(launch.request(), self._place)
        except Unlike as error:
            raise InputError(f"{error.cause} Choose another folder with out=.") from None

    def _say(self, *lines: str) -> None:
        self._console.print(*lines, sep="\n", soft_wrap=True)
