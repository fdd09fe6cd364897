"""How far a long piece of work is, in plain lines that suit a terminal and a log alike."""

import math
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

REPORT_SECONDS = 5.0


def tell(line: str) -> None:
    print(line, file=sys.stderr)


class ProgressLines:
    """Reports lines such as `Features: 160 of 900 images, 0:01:33 left`."""

    def __init__(
        self, title: str, unit: str, report: Callable[[str], None] = tell, seconds: float = 0
    ) -> None:
        self._title, self._unit, self._report = title, unit, report
        self._seconds, self._shown_at = seconds or REPORT_SECONDS, time.monotonic()

    def update(self, done: int, total: int | None) -> None:
        """Like `show`, unless the last line is recent."""
        if time.monotonic() - self._shown_at >= self._seconds:
            self.show(done, total)

    def show(self, done: int, total: int | None) -> None:
        (task,) = self._progress.tasks
        self._progress.update(task.id, completed=done, total=total)
        whole = f" of {total:,}" if total else ""
        left = f", {timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
        self._report(f"{self._title}: {done:,}{whole} {self._unit}{left}")
        self._shown_at = time.monotonic()

    @cached_property
    def _progress(self) -> "Progress":
        from rich.progress import Progress  # short work runs with PyTorch alone

        progress = Progress(disable=True, speed_estimate_period=math.inf, get_time=time.monotonic)
        progress.add_task(self._title, total=None)
        return progress
