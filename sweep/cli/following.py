"""Starting a sweep's driver, and showing its progress until it ends."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from sweep.cli.live_progress import Display
from sweep.cli.streams import pipe_closed
from sweep.driver.child_process import run_here
from sweep.errors import DONE, FAILED, INTERRUPTED
from sweep.plan.build import Plan
from sweep.plan.place import Place
from sweep.report import write_report
from sweep.results.trials import Results

log = logging.getLogger(__name__)


def train_and_follow(plan: Plan, place: Place, console: Console) -> tuple[int, Results | None]:
    """The driver's exit status and, unless it refused the job, the results."""
    with Display(console) as display:
        view = ProgressView(plan, display, console)
        view.update()
        if place.cluster:
            status = place.cluster.run(plan.job, view.update)
        else:
            status = run_here(plan.job, plan.images, view.update)
        view.update()
    if status == INTERRUPTED:
        raise KeyboardInterrupt
    return status, view.results if status in (DONE, FAILED) else None


def write_final_report(results: Results) -> list[Path]:
    """Nothing is written until a trial has finished."""
    finished = any(trial.state != "pending" for trial in results.trials())
    return write_report(results) if finished else []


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
        self._store = plan.job.store
        self._display = display
        self._console = console
        self._shown = self._searching = False

    def update(self) -> None:
        if pipe_closed.is_set():
            log.warning("The output was closed, but the sweep continues. Press Ctrl-C to stop it.")
        if self.results is None:
            if not self._store.exists():
                return
            self.results = Results.load(self._store)
        elif not self.results.refresh() and self._shown:
            self._display.keep_alive()
            return
        progress, self._shown = self._display.show(self.results), True
        if self._searching and progress.search_done and not progress.done:
            self._write_first_report(self.results)
        self._searching = not progress.search_done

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
