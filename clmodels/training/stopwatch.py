"""Timing the training, and nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import torch


class Stopwatch:
    """Adds up the time within `running`, less the time within `paused`."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        #: Up to the latest pause or stop.
        self.seconds = 0.0
        self._started = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        self._started = self._now()
        yield
        self.seconds = self.read()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.seconds = self.read()
        yield
        self._started = self._now()

    def read(self) -> float:
        """The total so far, while it runs."""
        return self.seconds + self._now() - self._started

    def _now(self) -> float:
        if self._device.type in ("cuda", "mps"):  # else queued steps would be timed as scoring
            torch.accelerator.synchronize(self._device)
        return perf_counter()
