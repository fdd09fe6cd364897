"""A folder of generated files, written by one process at a time."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from sweep.store.files import write_atomically

#: Written last: the hash of each file, by its path in the folder.
_MANIFEST = ".files.json"


def publish(folder: Path, files: Iterable[tuple[str, bytes]]) -> list[Path]:
    """Write each file as it comes, then remove those that only an earlier call wrote."""
    write_atomically(folder / ".writable", b"")  # fails with a clear message, as a lock would not
    (folder / ".writable").unlink(missing_ok=True)
    with FileLock(folder / ".lock"):
        earlier, hashes = published(folder), {}
        for name, content in files:
            write_atomically(folder / name, content)
            hashes[name] = hashlib.sha256(content).hexdigest()
        for name in earlier.keys() - hashes.keys():
            (folder / name).unlink(missing_ok=True)
        write_atomically(folder / _MANIFEST, json.dumps(hashes, indent=1).encode())
    return [folder / name for name in hashes]


def published(folder: Path) -> dict[str, str]:
    """The hashes of the files that were last written there, by name."""
    try:
        hashes = dict(json.loads((folder / _MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    root = folder.resolve()
    return {name: hashes[name] for name in hashes if (root / name).resolve().is_relative_to(root)}
