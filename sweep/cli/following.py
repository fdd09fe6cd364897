"""Starting a sweep's driver, and showing its progress until it ends."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

from rich.console import Console

from sweep.cli.live_progress import Display
from sweep.cli.streams import pipe_closed
from sweep.driver.child_process import run_here
from sweep.errors import DONE, FAILED, INTERRUPTED
from sweep.plan.job import Plan
from sweep.plan.machines import Place
from sweep.report import write_report
from sweep.results.trials import Results
from sweep.store.folder import Store

#: A preliminary report is not worth drawing if the final one is fewer seconds away.
SOON_SECONDS = 60

log = logging.getLogger(__name__)


def train_and_follow(
    plans: Sequence[Plan],
    place: Place,
    console: Console,
    turn_to: Callable[[Store], None] = lambda _: None,
) -> tuple[int, list[Results]]:
    """The driver's exit status and, unless it refused the jobs, the results.

    `turn_to` is called as each sweep's turn comes.
    """
    with Display(console) as display:
        views = [ProgressView(plan, display, console) for plan in plans]
        waiting = list(views)

        def watch() -> None:
            waiting[0].update()
            while len(waiting) > 1 and waiting[0].is_over(waiting[1]):
                waiting.pop(0)
                begin(waiting[0])

        def begin(view: ProgressView) -> None:
            if len(plans) > 1:
                display.turn_to(view.store.name)
            turn_to(view.store)
            view.update()

        begin(views[0])
        if place.cluster:
            status = DONE
            for plan in plans:
                if status in (DONE, FAILED):
                    status = max(status, place.cluster.run(plan.job, watch))
        else:
            status = run_here(plans, watch)
        watch()
    if status == INTERRUPTED:
        raise KeyboardInterrupt
    found = [view.refreshed() for view in views] if status in (DONE, FAILED) else []
    return status, [results for results in found if results]


def write_final_report(results: Results) -> list[Path]:
    """Nothing is written until a trial has finished."""
    finished = any(trial.state != "pending" for trial in results.trials())
    return write_report(results, keep_unchanged=True) if finished else []


@contextmanager
def saying_how_to_resume(resume: str, place: Place, console: Console) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        action = "follow or resume the sweep" if place.cluster else "resume"
        console.print(f"Finished trials are kept. To {action}:\n  {resume}", soft_wrap=True)
        raise


class ProgressView:
    """Shows the store as it grows, and writes a first report when the search ends."""

    def __init__(self, plan: Plan, display: Display, console: Console) -> None:
        self.results = plan.stored
        self.store = plan.job.store
        self._display = display
        self._console = console
        self._launch = plan.job.launch
        self._shown = self._searching = self._done = False

    def is_over(self, following: "ProgressView") -> bool:
        """A sweep with failed runs never gets done, but the driver moves on."""
        if self._done:
            return True
        results = following.refreshed()
        runs = results.runs.values() if results else ()
        return any(run.created > self._launch.created for run in runs)

    def refreshed(self) -> Results | None:
        if self.results:
            self.results.refresh()
        elif self.store.exists():
            self.results = Results.load(self.store)
        return self.results

    def update(self) -> None:
        if pipe_closed.is_set():
            log.warning("The output was closed, but the sweep continues. Press Ctrl-C to stop it.")
        if self.results is None:
            if not self.store.exists():
                return
            self.results = Results.load(self.store)
        elif not self.results.refresh() and self._shown:
            self._display.keep_alive()
            return
        progress, self._shown = self._display.show(self.results), True
        ends_soon = progress.seconds_left is not None and progress.seconds_left < SOON_SECONDS
        if self._searching and progress.search_done and not (progress.done or ends_soon):
            self._write_first_report(self.results)
        if not progress.done:
            with suppress(ImportError):  # the report raises it again, after the training
                import_module("sweep.report.write")  # now, while there is only Ray to wait for
        self._searching = not progress.search_done
        self._done = progress.done and self.results.launches[-1].id == self._launch.id

    def _write_first_report(self, results: Results) -> None:
        try:
            page = next(path for path in write_report(results) if path.name == "index.html")
        except Exception as error:  # whatever it is, the training must go on
            log.warning(
                "The preliminary report could not be written, but the sweep continues: %s", error
            )
        else:
            self._console.print(
                f"The search is done. A preliminary report is in {page}", soft_wrap=True
            )
