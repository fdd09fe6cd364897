"""The searcher that feeds Tune from the agenda, and takes in what the workers send."""

import logging
import threading
from collections import Counter
from pathlib import Path
from typing import Any

import ray
from ray.tune.search import Searcher

from sweep.messages import Checkpoint, Finished
from sweep.resources import Slots
from sweep.search.agenda import Agenda
from sweep.store.checkpoints import Checkpoints
from sweep.store.files import write_atomically
from sweep.store.folder import Store
from sweep.store.records import RunSpec
from sweep.workload import Workload

#: A run fails once this many workers in a row have died under it with no checkpoint in between.
MOST_DEATHS = 4

log = logging.getLogger(__name__)


class AgendaSearcher(Searcher):
    """Retries are issued here and not by Tune, whose retries can't change a run's resources."""

    def __init__(self, agenda: Agenda, workload: Workload, store: Store, slots: Slots) -> None:
        super().__init__()
        self.slots = slots
        #: Held while the store is written. Whoever ends the process takes it first.
        self.busy = threading.Lock()
        #: How many more runs this round of Tune may start.
        self.allowance = 0
        self._agenda = agenda
        self._workload = workload
        self._store = store
        self._checkpoints = Checkpoints(store)
        self._flying: dict[str, tuple[RunSpec, float]] = {}
        self._deaths: Counter[str] = Counter()
        self._gpu_shares: dict[str | None, float] = {}
        self._warned: set[str] = set()

    def suggest(self, trial_id: str) -> Any:
        if len(self._flying) >= self.slots.count:
            return None
        with self.busy:
            if self.allowance <= 0 or self._agenda.done:
                return Searcher.FINISHED
            spec = self._agenda.next_run()
        if spec is None:
            return None
        share = self._gpu_shares.get(spec.study, self.slots.gpu_share)
        if share + sum(taken for _, taken in self._flying.values()) > self.slots.gpus + 1e-9:
            self._agenda.put_back(spec)
            return None
        self.allowance -= 1
        self._flying[trial_id] = spec, share
        checkpoint = self._checkpoints.load(spec.key)
        return {
            "spec": spec.model_dump_json(),
            "gpu_share": share,
            "checkpoint": ray.put(checkpoint) if checkpoint else None,
        }

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        spec, _ = self._flying[trial_id]
        checkpoint: Checkpoint = result["messages"].pop()
        self._deaths.pop(spec.key, None)
        with self.busy:
            self._checkpoints.save(spec.key, checkpoint)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if trial_id not in self._flying:
            return
        spec, share = self._flying.pop(trial_id)
        with self.busy:
            if error or result is None:
                self._worker_died(spec)
            else:
                self._take(result["messages"].pop(), share)

    def _worker_died(self, spec: RunSpec) -> None:
        self._deaths[spec.key] += 1
        if self._deaths[spec.key] < MOST_DEATHS:
            self._agenda.put_back(spec)
            return
        error = (
            f"Its worker died {MOST_DEATHS} times in a row, perhaps for want of memory. "
            f"Ray's messages are in {self._store.scratch / 'driver.log'}."
        )
        self._agenda.finish(self._workload.record(spec, "failed", error=error))

    def _take(self, finished: Finished, share: float) -> None:
        run, spec = finished.record, finished.record.spec
        if run.verdict == "out-of-memory" and 0 < share < 1:
            self._enlarge_share(spec, share)
            self._agenda.put_back(spec)
            return
        if share and run.environment.get("device") == "cpu":
            self._warn_once(
                "A worker's GPU does not work with its PyTorch, so it trains on the CPU"
            )
        if fault := run.environment.get("graph_fault"):
            self._warn_once(
                f"{spec.method or 'The reference'} trains without a CUDA graph: {fault}"
            )
        if finished.model:
            write_atomically(self._store.folder / "models" / f"{spec.key}.pt", finished.model)
        placed = run.environment | {"gpu_share": share, "ray": ray.__version__}
        self._agenda.finish(run.model_copy(update={"environment": placed}))
        self._checkpoints.delete(spec.key)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s.", message)

    def _enlarge_share(self, spec: RunSpec, share: float) -> None:
        """The method's later runs would need as much, so they keep the larger share."""
        larger = min(1.0, 2 * share)
        if larger > self._gpu_shares.get(spec.study, 0):
            self._gpu_shares[spec.study] = larger
            what = spec.method or "the reference"
            log.warning("%s ran out of GPU memory, and goes on with %g of a GPU.", what, larger)

    # The store is the searcher's state, so Tune's snapshots hold none.
    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()

    def restore(self, checkpoint_path: str) -> None:
        pass
