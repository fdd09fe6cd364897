"""The clusters that were started from this machine, known without asking Ray or a cloud.

`ray up` leaves each filled-in YAML in the temporary folder. That may not outlast a restart, so a
cluster that has answered once is also noted in the user's state folder.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sweep.cluster.config import ClusterConfig
from sweep.store.files import write_atomically

#: Until a file of Ray's is this old, its `ray up` may still be on the way to a head.
STARTING_SECONDS = 3600


@dataclass(frozen=True)
class KnownCluster:
    config: ClusterConfig
    #: Where its head last answered, if it ever has.
    host: str | None = None

    @property
    def note(self) -> Path:
        return _state_folder() / f"{self.config.identity}.json"

    @property
    def host_keys(self) -> Path:
        return self.note.with_suffix(".hosts")

    @property
    def launches(self) -> Path:
        return self.note.with_suffix(".launches")


def known_clusters() -> list[KnownCluster]:
    """Each with the configuration that was written last."""
    configs: dict[str, ClusterConfig] = {}
    hosts: dict[str, str] = {}
    for _, _, cluster in sorted(_read_files(), key=lambda item: item[1]):
        configs[cluster.config.identity] = cluster.config
        if cluster.host:
            hosts[cluster.config.identity] = cluster.host
    return [KnownCluster(config, hosts.get(identity)) for identity, config in configs.items()]


def remember(cluster: KnownCluster) -> None:
    content = json.dumps({"config": cluster.config.content, "host": cluster.host}, default=str)
    prepare_state_folder()
    write_atomically(cluster.note, content.encode())


def remember_launch(cluster: KnownCluster, folder: Path) -> None:
    folders = {*launched_on(cluster), folder.parent.resolve() / folder.name}
    write_atomically(cluster.launches, json.dumps(sorted(map(str, folders))).encode())


def launched_on(cluster: KnownCluster) -> list[Path]:
    """The folders, on this machine, of the sweeps that were launched there."""
    with suppress(OSError, ValueError):
        return [Path(folder) for folder in json.loads(cluster.launches.read_bytes())]
    return []


def forget(cluster: KnownCluster, *, torn_down: bool = False) -> None:
    """Ray's own files are a cache, which the next `ray up` writes again."""
    for path, written, found in _read_files():
        settled = torn_down or found.host or time.time() - written > STARTING_SECONDS
        if found.config.identity == cluster.config.identity and settled:
            path.unlink(missing_ok=True)
    cluster.host_keys.unlink(missing_ok=True)
    cluster.launches.unlink(missing_ok=True)


def prepare_state_folder() -> None:
    _state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)  # a YAML may hold credentials


def _state_folder() -> Path:
    base = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(base) / "clsweep" / "clusters"


def _read_files() -> Iterator[tuple[Path, float, KnownCluster]]:
    for path in [
        *Path(tempfile.gettempdir()).glob("ray-config-*"),
        *_state_folder().glob("*.json"),
    ]:
        with suppress(OSError, ValueError, LookupError, TypeError):
            status = path.stat()
            if hasattr(os, "getuid") and status.st_uid != os.getuid():
                continue  # the temporary folder is everybody's
            content = json.loads(path.read_bytes())
            config = ClusterConfig(content["config"])
            if not config.lacking:
                yield path, status.st_mtime, KnownCluster(config, content.get("host"))
