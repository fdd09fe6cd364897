"""Computing a frozen backbone's features on the workers, before the first run."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import ray

from clmodels.data.features import Extraction, Features, batch_size_on
from clmodels.data.pixels import Pixels
from clmodels.data.prepared import Prepared
from clmodels.data.sampling import Indices
from clmodels.errors import InputError
from sweep.driver.tune.environment import restore_home
from sweep.errors import SweepError
from sweep.plan.machines import Slots
from sweep.store.records import Header
from sweep.worker.backbone import BackboneFiles, Extractor

#: How often a worker may die under one batch.
_RETRIES = 3

log = logging.getLogger(__name__)


class _RemoteExtractor(Extractor):
    def __init__(self, *arguments: Any) -> None:
        restore_home()
        super().__init__(*arguments)

    def arrive(self) -> None:
        """Returns once the worker is up."""


def extract_on_workers(
    extraction: Extraction,
    header: Header,
    files: BackboneFiles,
    slots: Slots,
    device: str,
    timeout: float,
) -> list[Prepared]:
    size = batch_size_on(device)
    extraction.read_cache()
    remote: Any = ray.remote(
        num_cpus=slots.cpus,
        num_gpus=slots.gpu_share,
        max_restarts=-1,
        max_task_retries=_RETRIES,
    )(_RemoteExtractor)
    count = min(slots.count, -(-extraction.missing // size))
    shared = ray.put(files) if count else None
    workers = [remote.remote(header, shared, device, slots.cpus) for _ in range(count)]
    try:
        return extraction.finish(partial(_spread, workers, timeout), size, log.info)
    finally:
        for worker in workers:  # which frees their cores and their memory for the runs
            ray.kill(worker)


def _spread(
    workers: list[Any], timeout: float, batches: Iterator[tuple[Indices, Pixels]]
) -> Iterator[tuple[Indices, Features]]:
    """A worker gets a batch only once it is up, since its node may never come."""
    calls: dict[Any, tuple[Any, Indices | None]] = {w.arrive.remote(): (w, None) for w in workers}
    batch = next(batches, None)
    while batch or any(rows is not None for _, rows in calls.values()):
        answered, _ = ray.wait(list(calls), timeout=timeout)
        if not answered:
            raise SweepError(
                f"No worker computed any features in {timeout:g} seconds. Check that the workers "
                "are running and not busy, and on a cloud check your quota. Run the same command "
                "to resume. To wait longer, set worker_timeout=."
            )
        worker, rows = calls.pop(answered[0])
        features = _answer(answered[0])
        if batch:
            calls[worker.features.remote(batch[1])] = worker, batch[0]
            batch = next(batches, None)
        if rows is not None:
            yield rows, features


def _answer(call: Any) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), InputError):
            raise InputError(f"On a worker: {cause}") from None
        reason = str(cause or error).strip().partition("\n")[0].rstrip(".")
        raise SweepError(
            f"A worker failed while it computed features: {reason}. Those that are done are kept. "
            "If memory ran out, lower max_concurrent or raise gpus_per_trial."
        ) from None
