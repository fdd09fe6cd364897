"""Which run a free worker takes, and how long a sweep waits for workers."""

import time
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler

from sweep.errors import SweepError

#: Longer than a worker takes to start on a node that is up.
START_SECONDS = 60


class SparingScheduler(FIFOScheduler):
    """A free worker takes a new run, unless an older one has long waited for a worker of its own.

    Tune would give it the oldest pending run and kill the worker that is starting for that run.
    With runs shorter than a worker's start, a second worker would then never come up.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._pending_since: dict[Any, float] = {}

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._pending_since[trial] = time.monotonic()

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        for trial, since in list(self._pending_since.items()):
            if trial.status == "PENDING":
                return trial if time.monotonic() - since > START_SECONDS else None
            del self._pending_since[trial]
        return None


class WorkerWatch(tune.Callback):
    """Tune would wait for ever for a worker that never comes."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._last_check = self._last_running = time.monotonic()

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        now = time.monotonic()
        if now - self._last_check < 1:
            return
        self._last_check = now
        if any(trial.status == "RUNNING" for trial in reversed(trials)):
            self._last_running = now
        elif now - self._last_running > self._timeout:
            raise SweepError(
                f"No worker arrived in {self._timeout:g} seconds. On a cloud, check the quota and "
                "capacity for the workers' instance type (`ray monitor` shows the autoscaler's "
                "log); on your own machines, that the workers are up and free. The same command "
                "resumes, and worker_timeout= waits longer."
            )

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._last_running = time.monotonic()
