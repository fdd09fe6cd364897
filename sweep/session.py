"""A launch from start to end: run the job, follow its store, and report."""

import logging
from pathlib import Path

from rich.console import Console

from sweep.cli.command import DONE, FAILED, INTERRUPTED
from sweep.cli.streams import pipe_closed
from sweep.cli.values import command
from sweep.job import Job
from sweep.local import run_here
from sweep.mirror import following
from sweep.plan.place import Place
from sweep.preflight import check_before_launch
from sweep.progress import measure_progress
from sweep.results import Results
from sweep.terminal.live import Display

log = logging.getLogger(__name__)


class Follower:
    """Shows the store as it grows, and writes a first report when the search ends."""

    def __init__(self, job: Job, display: Display, console: Console) -> None:
        self._store = job.store
        self._display = display
        self._console = console
        self._results: Results | None = None
        self._searching = False

    def __call__(self) -> None:
        if pipe_closed.is_set():
            log.warning("The output was closed, and the sweep goes on. Ctrl-C stops it.")
        if self._results is None:
            if not self._store.exists():
                return
            self._results = Results.load(self._store)
        elif not self._results.refresh():
            return
        progress = self._display.show(self._results)
        if self._searching and progress.search_done and not progress.done:
            self._write_first_report(self._results)
        self._searching = not progress.search_done

    def _write_first_report(self, results: Results) -> None:
        try:
            first, *_ = _write_report(results)
        except Exception as error:  # whatever it is, the training must go on
            log.warning("The first report was not written, and the sweep goes on: %s", error)
        else:
            self._console.print(f"The search is done. A first report: {first}", soft_wrap=True)


def run_sweep(
    job: Job, place: Place, console: Console, *, resume: str | None = None, summary: bool = True
) -> int:
    """Without the `summary` it still writes the report."""
    resume = resume or command("launch", job.launch.arguments)
    check_before_launch(job, place)
    try:
        with following(job.store):
            with Display(console) as display:
                follow = Follower(job, display, console)
                follow()
                run = place.cluster.run if place.cluster else run_here
                status = run(job, follow)
                follow()
            if status == INTERRUPTED:
                raise KeyboardInterrupt
            if status in (DONE, FAILED) and job.store.exists():
                results = Results.load(job.store)
                finished = any(trial.state != "pending" for trial in results.trials())
                paths = _write_report(results) if finished else []
                if summary:
                    _conclude(results, paths, resume, console)
    except KeyboardInterrupt:
        action = "attach or resume" if place.cluster else "resume"
        console.print(f"Finished trials are kept. To {action}:\n  {resume}", soft_wrap=True)
        raise
    return status


def _conclude(results: Results, paths: list[Path], resume: str, console: Console) -> None:
    from sweep.report.summary import print_paths, print_summary

    if paths:
        print_summary(results, console)
        print_paths(paths, console)
        ui = command("ui", [f"out={results.store.folder.parent}"])
        console.print(f"\nTo open MLflow:\n  {ui}", soft_wrap=True)
    if not measure_progress(results).done:
        console.print(f"The sweep is unfinished. To resume:\n  {resume}", soft_wrap=True)


def _write_report(results: Results) -> list[Path]:
    from sweep.report import write_report  # matplotlib would delay the first trial

    return write_report(results)
