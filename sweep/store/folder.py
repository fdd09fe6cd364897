"""A sweep's folder: a header, and one JSON file per record."""

import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from clmodels.errors import InputError, match_name
from clmodels.options import list_items
from sweep.store import migration
from sweep.store.files import write_atomically
from sweep.store.records import FORMAT, KINDS, Header, LaunchRecord, Record

HEADER = "sweep.json"
UNSAFE_IN_NAME = r'[<>:"/\\|?*\x00-\x1f]'

log = logging.getLogger(__name__)


class Store:
    """Reads and writes `<out>/<name>/`. Any number of readers may follow its one writer."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        #: The files that the last reading had to leave out.
        self.damaged: list[Path] = []
        self._seen: set[tuple[str, str]] = set()

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def scratch(self) -> Path:
        """For checkpoints, logs and locks, which are no part of the results."""
        return self.folder.parent / ".scratch" / self.name

    def exists(self) -> bool:
        return (self.folder / HEADER).is_file()

    def header(self) -> Header:
        path = self.folder / HEADER
        try:
            content = json.loads(path.read_bytes())
            if content["format"] <= FORMAT:
                return migration.upgraded_header(content)
        except FileNotFoundError:
            raise InputError(f"{self.folder} is not a sweep: it has no {HEADER}.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is incomplete or damaged ({error}). "
                "Copy it again, or start a new sweep with another name=."
            ) from None
        raise InputError(
            f"{self.folder} has store format {content['format']}, and this version reads up to "
            f"{FORMAT}. Upgrade the package to open it."
        )

    def create(self, header: Header) -> None:
        """Make the folder ready for new records. An existing header keeps its content.

        Its format is raised, so that an older release refuses the folder, and does not take the
        new records for damaged ones.
        """
        if self.exists() and (header := self.header()).format == FORMAT:
            return
        current = header.replace(format=FORMAT)
        write_atomically(self.folder / HEADER, current.model_dump_json(indent=2).encode())

    def write(self, record: Record) -> None:
        """Add a record. One that is there already stays as it is, unless it was cut short."""
        path = self.folder / record.folder / f"{record.id}.json"
        if _parse(type(record), path) is None:
            write_atomically(path, record.model_dump_json().encode())
        self._seen.add((record.folder, path.name))

    def read_new(self, *, set_aside: bool = False) -> Iterator[Record]:
        """The records that this object has neither read nor written, each after those it names.

        The one writer may `set_aside` those that are cut short, so that readers stop warning.
        """
        # Listed backwards, so that a concurrent writer can't show a record without its parents.
        listings = {kind: _list(self.folder / kind.folder) for kind in reversed(KINDS)}
        known, self.damaged = self.damaged, []
        for kind in KINDS:
            for name in listings[kind]:
                if (kind.folder, name) in self._seen:
                    continue
                path = self.folder / kind.folder / name
                if record := _parse(kind, path):
                    self._seen.add((kind.folder, name))
                    yield record
                elif set_aside and not _is_json(path):
                    kept = path.replace(path.with_suffix(".damaged"))
                    log.warning(
                        "A damaged record was renamed to %s. Its work will be done again.", kept
                    )
                else:
                    self.damaged.append(path)  # it is tried again, since a launch may repair it
                    if path not in known:
                        log.warning("%s is incomplete or damaged, so it is ignored.", path)


def find_stores(out: Path, name: str | None) -> list[Store]:
    """The sweeps that `name=` stands for: one, a list, or all that one command made.

    Without a name, the only sweep under `out`.
    """
    names = sweep_names(out)
    if not names:
        raise InputError(
            f"There is no sweep in {out}. Use out= to give the folder that contains your sweeps."
        )
    if not name and len(names) > 1:
        raise InputError(
            f"{out} contains several sweeps. Choose one with name=: {', '.join(names)}."
        )
    found: list[str] = []
    for each in [name] if name in names else list_items(name) if name else names:
        if (each := each.strip()) in names:
            found.append(each)
        elif each:
            found += _members(out, each, names) or [match_name(each, names, "sweep")]
    if not found:
        raise InputError(
            f"name={name} is not the name of a sweep. Choose from: {', '.join(names)}."
        )
    return [Store(out / each) for each in dict.fromkeys(found)]


def _members(out: Path, group: str, names: list[str]) -> list[str]:
    """In the order of their command. A copy is no member: it was launched under another name."""
    started: dict[str, float] = {}
    for name in (name for name in names if name.startswith(group)):
        for path in (out / name / LaunchRecord.folder).glob("*.json"):
            launch = _parse(LaunchRecord, path)
            if isinstance(launch, LaunchRecord) and (launch.group, launch.name) == (group, name):
                started[name] = min(launch.created, started.get(name, launch.created))
    return sorted(started, key=started.__getitem__)


def sweep_names(out: Path) -> list[str]:
    return sorted(path.parent.name for path in out.glob(f"*/{HEADER}"))


def _list(folder: Path) -> list[str]:
    try:
        names = os.listdir(folder)  # noqa: PTH208 (thousands of names, read again and again)
    except FileNotFoundError:
        return []
    return sorted(name for name in names if name.endswith(".json") and not name.startswith("."))


def _parse(kind: type[Record], path: Path) -> Record | None:
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        return migration.upgraded(kind, path)


def _is_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return False
    return True
