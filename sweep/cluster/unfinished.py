"""Which of this machine's sweeps were left unfinished on a cluster, known without asking it."""

from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from pydantic import ValidationError

from sweep.keys.spec import Frozen
from sweep.store.files import write_atomically
from sweep.store.folder import Store
from sweep.store.records import LaunchRecord, SequenceRecord, StudyRecord


class ClusterLaunch(Frozen):
    """A sweep's last launch on a cluster."""

    sequence: str
    #: When the launch was made, by the clock of the machine that made it.
    launched: float


def unfinished_elsewhere(out: Path, sequence: str) -> list[str]:
    """The sweeps of this sequence that were last launched on a cluster, and not seen to finish."""
    names = [path.parent.name for path in out.glob(".scratch/*/cluster.json")]
    return [
        name
        for name in sorted(names)
        if (found := _read(store := Store(out / name)))
        and found.sequence == sequence
        and _last_launched(store) <= found.launched
        and not _has_finished(store, found)
    ]


def was_left_on_a_cluster(store: Store) -> bool:
    return _path(store).exists()


def note_cluster_launch(store: Store, cluster_launch: ClusterLaunch | None) -> None:
    """None says that the sweep has finished."""
    if cluster_launch is None:
        _path(store).unlink(missing_ok=True)
    elif cluster_launch != _read(store):
        write_atomically(_path(store), cluster_launch.model_dump_json().encode())


def _path(store: Store) -> Path:
    return store.scratch / "cluster.json"


def _read(store: Store) -> ClusterLaunch | None:
    with suppress(OSError, ValidationError):
        return ClusterLaunch.model_validate_json(_path(store).read_bytes())
    return None


def _has_finished(store: Store, cluster_launch: ClusterLaunch) -> bool:
    """Its last results may have come after the head, and Ray's record of the job, were gone."""
    from sweep.results.progress import measure_progress
    from sweep.results.trials import Results

    has_begun = store.exists() and _last_launched(Store(store.folder)) == cluster_launch.launched
    return has_begun and measure_progress(Results.load(Store(store.folder))).done


def _last_launched(store: Store) -> float:
    early = (SequenceRecord, StudyRecord, LaunchRecord)
    records = takewhile(lambda record: isinstance(record, early), store.read_new())
    return max((item.created for item in records if isinstance(item, LaunchRecord)), default=0)
