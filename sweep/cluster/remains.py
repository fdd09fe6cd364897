"""Collecting the results that a cluster has left behind, before this machine forgets it."""

import logging
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from clmodels.errors import InputError
from sweep.cluster.config import ClusterConfig
from sweep.cluster.known import KnownCluster, launched_on
from sweep.cluster.transfer import OTHER_FOLDERS, RECORD_FOLDERS
from sweep.cluster.unfinished import was_left_on_a_cluster
from sweep.store.folder import HEADER, Store
from sweep.store.merge import merge

log = logging.getLogger(__name__)


class Source(Protocol):
    def pull(self, out: Path, name: str | None = None) -> None: ...


def collect_elsewhere(known: KnownCluster, source: Source, out: Path) -> None:
    """A sweep that was launched with another `out` gets its results there too."""
    for store in map(Store, launched_on(known)):
        if store.folder.parent != out.resolve() and was_left_on_a_cluster(store):
            try:
                source.pull(store.folder.parent, store.name)
            except InputError as error:
                log.warning("%s", error)


class SavedSweeps:
    """The sweeps in a cluster's bucket."""

    def __init__(self, config: ClusterConfig) -> None:
        from sweep.cluster.bucket import Bucket, NoBucket  # a local sweep needs no boto3

        self._bucket = Bucket(config)
        self._files: dict[str, str] = {}
        with suppress(NoBucket):
            self._files = self._bucket.files()
        paths = (name.partition("/") for name in self._files)
        self.names = sorted(sweep for sweep, _, rest in paths if rest == HEADER)

    def pull(self, out: Path, name: str | None = None) -> None:
        """Merge one of them into `out`, or all that can be."""
        for each in self.names:
            try:
                if name in (None, each) and self._pull(Store(out / each)):
                    print(f"Copied {each} from {self._bucket.address} to {out}.", flush=True)
            except InputError as error:
                log.warning(
                    "The sweep %r in %s can't be merged into %s. To copy it to another folder, run "
                    "`python -m sweep.status cluster=FILE.yaml out=FOLDER`. %s",
                    *(each, self._bucket.address, out, error),
                )

    def _pull(self, target: Store) -> bool:
        """Whether there was anything new. Records are checked before they join the store."""
        out = target.folder.parent
        with tempfile.TemporaryDirectory() as folder:
            records = self._lacking(target, RECORD_FOLDERS)
            self._bucket.download([f"{target.name}/{HEADER}", *records], Path(folder))
            merged = merge(Store(Path(folder, target.name)), target)
        others = self._lacking(target, OTHER_FOLDERS)
        self._bucket.download(others, out)
        return bool(merged or others)

    def _lacking(self, target: Store, folders: tuple[str, ...]) -> list[str]:
        from sweep.cluster.bucket import unequal

        starts = tuple(f"{target.name}/{folder}/" for folder in folders)
        names = (name for name in self._files if name.startswith(starts))
        return unequal(names, target.folder.parent, self._files)
