"""Work on many images: on all cores, and with word of how far it is."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Literal, TypeVar

from clmodels.data.progress import ProgressLines

T = TypeVar("T")
R = TypeVar("R")

#: Fewer would not repay the time and the memory that it takes to start a process.
IMAGES_PER_PROCESS = 4000

# Smaller images spend their time in Python, where threads only get in each other's way.
_BYTES_WORTH_THREADS = 30_000
_BATCH_BYTES = 2**20
_MOST_IN_A_BATCH = 500


def map_images(
    work: Callable[[T], R], items: Iterable[T], count: int, image_bytes: int, title: str
) -> Iterator[R]:
    """`work` on each of `count` items, in order. `image_bytes` is a typical item's size."""
    progress, done = ProgressLines(title, "images"), 0
    size = max(1, min(_MOST_IN_A_BATCH, _BATCH_BYTES // max(image_bytes, 1)))
    remaining = iter(items)
    batches = iter(lambda: list(islice(remaining, size)), [])
    if image_bytes > _BYTES_WORTH_THREADS:
        results = _in_parallel(work, batches, "threading", count)
    else:
        results = _in_parallel(work, batches, "loky", count // IMAGES_PER_PROCESS)
    with warnings.catch_warnings():
        for batch in results:
            yield from batch
            done += len(batch)
            progress.update(done, count)


def _in_parallel(
    work: Callable[[T], R],
    batches: Iterator[list[T]],
    backend: Literal["threading", "loky"],
    most_workers: int,
) -> Iterator[list[R]]:
    if most_workers < 2:
        yield from (_each(work, batch) for batch in batches)
        return
    # Unlike multiprocessing's, its processes don't run the user's script again.
    from joblib import Parallel, cpu_count, delayed, parallel_config

    options = {"idle_worker_timeout": 5} if backend == "loky" else {}
    with parallel_config(backend, n_jobs=min(most_workers, cpu_count()), **options):
        workers = Parallel(return_as="generator", batch_size=1, max_nbytes=None)
    yield from workers(delayed(_each)(work, batch) for batch in batches)


def _each(work: Callable[[T], R], batch: list[T]) -> list[R]:
    warnings.filterwarnings("ignore", module="PIL")  # odd metadata, and its own size limit
    return [work(item) for item in batch]
