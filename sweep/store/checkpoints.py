"""The checkpoints of unfinished runs. They are scratch: losing one loses time and no result."""

import hashlib
import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from clmodels import revisions
from sweep.store.files import write_atomically
from sweep.store.folder import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """A run's state as `torch.save` writes it, after `tasks` tasks and maybe within the next."""

    tasks: int
    state: bytes


class Checkpoints:
    """One file per run: a checksum, the number of tasks, then the state.

    The checksum also covers the state's layout, and `owner`, which names all that the run's result
    depends on. So a file that another version or sweep left is never taken for this run's.
    """

    def __init__(self, store: Store) -> None:
        self.folder = store.scratch / "checkpoints"

    def save(self, key: str, owner: str, checkpoint: Checkpoint) -> None:
        content = checkpoint.tasks.to_bytes(4) + checkpoint.state
        write_atomically(self._path(key), _checksum(owner, content) + content)

    def load(self, key: str, owner: str) -> Checkpoint | None:
        try:
            whole = self._path(key).read_bytes()
        except FileNotFoundError:
            return None
        checksum, content = whole[:32], whole[32:]
        if _checksum(owner, content) == checksum:
            return Checkpoint(int.from_bytes(content[:4]), content[4:])
        log.warning(
            "The checkpoint %s is incomplete, or was saved by another sweep, device or version. "
            "Its run starts again from the beginning.",
            self._path(key),
        )
        self.delete(key)
        return None

    def delete(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.checkpoint"


def _checksum(owner: str, content: bytes) -> bytes:
    checksum = hashlib.sha256(f"{revisions.CHECKPOINT} {owner}".encode())
    checksum.update(content)
    return checksum.digest()
