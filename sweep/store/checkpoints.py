"""The checkpoints of unfinished runs. They are scratch: losing one loses time and no result."""

import hashlib
import logging
import shutil
from pathlib import Path

from sweep.messages import Checkpoint
from sweep.store.files import write_atomically
from sweep.store.folder import Store

log = logging.getLogger(__name__)


class Checkpoints:
    """A file a run: the SHA-256 of the rest, the number of tasks, then the state."""

    def __init__(self, store: Store) -> None:
        self.folder = store.scratch / "checkpoints"

    def save(self, key: str, checkpoint: Checkpoint) -> None:
        content = checkpoint.tasks.to_bytes(4) + checkpoint.state
        write_atomically(self._path(key), hashlib.sha256(content).digest() + content)

    def load(self, key: str) -> Checkpoint | None:
        try:
            whole = self._path(key).read_bytes()
        except FileNotFoundError:
            return None
        checksum, content = whole[:32], whole[32:]
        if hashlib.sha256(content).digest() == checksum:
            return Checkpoint(int.from_bytes(content[:4]), content[4:])
        log.warning("%s is cut short or damaged, so its run starts again.", self._path(key))
        self.delete(key)
        return None

    def delete(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.checkpoint"
