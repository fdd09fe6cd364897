"""A report's folder: written by one process at a time, and never replaced by one with less."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from sweep.results.gaps import WAY_OUT, Incomplete, require_readable
from sweep.results.trials import Results
from sweep.store.files import write_atomically
from sweep.store.records import digest

#: Written last: the hash of each file, by its path in the folder.
_MANIFEST = ".files.json"

#: One hash of those files together with what they were made from, if that is known.
_SEAL = ".seal"

#: How many records a report was made from.
_COVERAGE = ".coverage.json"


def publish(
    folder: Path, files: Iterable[tuple[str, bytes]], sources: str | None = None
) -> list[Path]:
    """Write each file as it comes, then remove those that only an earlier call wrote."""
    write_atomically(folder / ".writable", b"")  # fails with a clear message, as a lock would not
    (folder / ".writable").unlink(missing_ok=True)
    with FileLock(folder / ".lock"):
        earlier, hashes = published(folder), {}
        for name, content in files:
            write_atomically(folder / name, content)
            hashes[name] = _hash(content)
        for name in earlier.keys() - hashes.keys():
            (folder / name).unlink(missing_ok=True)
        write_atomically(folder / _MANIFEST, json.dumps(hashes, indent=1).encode())
        write_atomically(folder / _SEAL, digest(sources, hashes).encode() if sources else b"")
    return [folder / name for name in hashes]


def unchanged(folder: Path, sources: str | None) -> list[Path]:
    """The files that were made from these sources, if all of them are still as they were."""
    hashes = published(folder)
    with suppress(OSError):
        if seal_of(folder) == digest(sources, hashes) and all(
            _hash((folder / name).read_bytes()) == hashes[name] for name in hashes
        ):
            return [folder / name for name in hashes]
    return []


def seal_of(folder: Path) -> str:
    """It changes with the report and with all that it was made from. Empty if that is unknown."""
    with suppress(OSError, ValueError):
        return (folder / _SEAL).read_text()
    return ""


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def published(folder: Path) -> dict[str, str]:
    """The hashes of the files that were last written there, by name."""
    try:
        hashes = dict(json.loads((folder / _MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    root = folder.resolve()
    return {name: hashes[name] for name in hashes if (root / name).resolve().is_relative_to(root)}


def refuse_less(results: Results) -> None:
    """Records are never deleted, so fewer of them than before means that some were lost."""
    require_readable(results)
    folder = results.store.folder / "report"
    if not (folder / "index.html").exists():
        return
    try:
        before = dict(json.loads((folder / _COVERAGE).read_bytes()))
    except (OSError, ValueError, TypeError):
        before = {}
    causes = [f"{path.parent.name}/{path.name} is cut short" for path in results.store.damaged]
    causes += [
        f"it has {count} {kind}, and its report was made from {before[kind]}"
        for kind, count in results.counts().items()
        if count < before.get(kind, 0)
    ]
    if causes:
        way_out = f"The report is kept as it is. {WAY_OUT} To report on the rest, delete {folder}."
        raise Incomplete(results, causes, way_out)


def note_coverage(results: Results) -> None:
    write_atomically(
        results.store.folder / "report" / _COVERAGE, json.dumps(results.counts()).encode()
    )
