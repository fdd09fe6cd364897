"""Running Tune until the agenda is done."""

import os
import shutil
import time
from pathlib import Path
from typing import Any

from ray import tune

from sweep.errors import SweepError
from sweep.search.agenda import Agenda
from sweep.tune.searcher import AgendaSearcher
from sweep.tune.trainable import MakeTrainer, RunTrainable
from sweep.workload import Workload

#: Tune keeps every trial in memory and walks them all at each step, so it is started afresh after
#: this many runs (or fifty a slot, if more). That costs one start of the workers.
RUNS_A_ROUND = 1000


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


def schedule(
    agenda: Agenda,
    searcher: AgendaSearcher,
    workload: Workload,
    make_trainer: MakeTrainer,
    folder: Path,
    worker_timeout: float,
) -> None:
    # The searcher bounds the runs in flight. All of them may be pending, for the autoscaler to see.
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(searcher.slots.count)
    trainable = tune.with_parameters(RunTrainable, workload=workload, make_trainer=make_trainer)
    while not agenda.done:
        searcher.allowance = max(RUNS_A_ROUND, 50 * searcher.slots.count)
        try:
            tune.run(
                trainable,
                name="runs",
                search_alg=searcher,
                num_samples=-1,
                reuse_actors=True,
                callbacks=[WorkerWatch(worker_timeout)],
                storage_path=str(folder / "tune"),
                trial_dirname_creator=lambda trial: trial.trial_id,
                raise_on_failed_trial=False,
                verbose=0,
            )
        except Exception as error:
            raise _our_cause(error) or error from None
        shutil.rmtree(folder / "tune", ignore_errors=True)


def _our_cause(error: BaseException | None) -> SweepError | None:
    """Tune wraps what a searcher raises, which buries its message in a traceback."""
    while error is not None and not isinstance(error, SweepError):
        error = error.__context__
    return error
