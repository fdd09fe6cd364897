"""A running sweep on the terminal: a live table, or plain lines when the output is piped."""

import time
from types import TracebackType
from typing import Self

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table

from sweep.keys.durations import duration
from sweep.results.describe import searched
from sweep.results.progress import MethodProgress, Progress, measure_progress
from sweep.results.trials import Results, Trial


def progress_table(results: Results, progress: Progress, *, running: bool = True) -> Table:
    left = progress.seconds_left if running else None
    time_left = f"About {duration(left)} left." if left is not None else ""
    if not results.header.seeds:
        table = Table("method", "runs done", box=box.SIMPLE_HEAD, caption=time_left)
        for method in progress.methods:
            table.add_row(method.label, f"{method.confirmations_done}/{method.confirmations}")
        return table
    explanation = "Each method's trial with the best final accuracy on validation so far."
    caption = f"{explanation} {time_left}".strip()
    table = Table(box=box.SIMPLE_HEAD, caption=caption, caption_justify="left")
    confirming = any(method.confirmations for method in progress.methods)
    measures = [*dict.fromkeys([*results.header.objectives, "final_accuracy"])]
    table.add_column("method", overflow="fold")
    for title in ["trials", *["confirmed"] * confirming, *measures]:
        table.add_column(title.replace("_", "\n"), justify="right", no_wrap=True)
    table.add_column("setting", overflow="fold")
    for method in progress.methods:
        best = method.best
        table.add_row(
            method.label,
            _trials(method),
            *[f"{method.confirmations_done}/{method.confirmations}"] * confirming,
            *(_figure(best, name) if best else "" for name in measures),
            searched(results, best) if best else "",
        )
    return table


class Display:
    """Call `show` whenever the results have changed."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live("Starting the workers...", console=console, refresh_per_second=1)
        self._started = time.monotonic()
        self._reported: set[tuple[str, int]] | None = None

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.transient = True
            self._live.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._live.stop()

    def show(self, results: Results) -> Progress:
        progress = measure_progress(results)
        if self._console.is_terminal:
            self._live.update(progress_table(results, progress))
        else:
            self._print_news(results, progress)
        return progress

    def _print_news(self, results: Results, progress: Progress) -> None:
        finished = {
            (trial.record.id, len(trial.seeds)): trial
            for trial in results.trials()
            if trial.state != "pending"
        }
        status = progress.tally
        if progress.seconds_left is not None:
            status += f", about {duration(progress.seconds_left)} left"
        elapsed = int(time.monotonic() - self._started)
        for mark, trial in finished.items():
            if self._reported is not None and mark not in self._reported:
                line = f"[{elapsed // 60:02}:{elapsed % 60:02}] {_news(results, trial)} ({status})"
                self._console.print(line, soft_wrap=True)
        self._reported = set(finished)


def _news(results: Results, trial: Trial) -> str:
    name = f"{trial.name} {searched(results, trial)}".strip()
    if trial.state != "complete":
        return f"{name}: {trial.state}"
    if trial.record.phase == "confirm":
        return f"{name}: confirmed on {trial.record.sequence} with {len(trial.seeds)} seeds"
    figures = (f"{measure} {_figure(trial, measure)}" for measure in results.header.objectives)
    return f"{name}: {', '.join(figures)}"


def _trials(method: MethodProgress) -> str:
    losses = {"diverged": method.diverged, "failed": method.failed}
    notes = "".join(f"\n{count} {what}" for what, count in losses.items() if count)
    return f"{method.trials_done}/{method.trials}{notes}"


def _figure(trial: Trial, measure: str) -> str:
    value = trial.means["validation"][measure]
    if value is None:
        return ""
    return format(value, {"stored_bytes": ",.0f", "kl_drift": ".3g"}.get(measure, "z.1f"))
