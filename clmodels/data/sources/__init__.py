"""Opens sources: the built-in sets under `data`, and the user's own by their paths."""

import os
from collections.abc import Iterable
from pathlib import Path

from clmodels.data.cache import cache_folder, checksum
from clmodels.data.catalogue import SET_NAMES, SETS, find_set
from clmodels.data.names import exists, path_from, split_of
from clmodels.data.sequence_spec import HubAddress, Location, Origin, Reading
from clmodels.data.sequencefile import READING_KEYS
from clmodels.data.source import Source
from clmodels.data.sources import hub
from clmodels.data.sources.builtin import open_set, open_unlabelled_stl10, open_unpacked
from clmodels.data.sources.own import open_own
from clmodels.errors import InputError

_UNLABELLED = Reading(unlabelled=True)


class Sources:
    """Opens each source once."""

    def __init__(self, data: str | Path | None) -> None:
        given = data or os.environ.get("CLMODELS_DATA") or cache_folder() / "data"
        self.data = path_from(str(given), Path.cwd())
        self._opened: dict[Origin, Source] = {}

    def open(self, origin: Origin) -> Source:
        location, reading = origin
        key = Origin(location.resolve(), reading) if isinstance(location, Path) else origin
        if location in SETS:
            key = Origin(location)
        if key not in self._opened:
            self._opened[key] = self._open(location, reading)
        if location in SETS:
            self._opened[key].notes += reading.without_effect(location, *READING_KEYS)
        return self._opened[key]

    def _open(self, location: Location, reading: Reading) -> Source:
        if isinstance(location, HubAddress):
            return open_own(hub.download(location), reading, location.repository.partition("/")[2])
        if not isinstance(location, str):
            return open_own(location, reading)
        if location in SETS:
            return open_set(location, self.data)
        return open_unpacked(location, self.data, reading)

    def open_all(self, origins: Iterable[Origin]) -> dict[Origin, Source]:
        """Tries them all, so that one message says everything that is missing."""
        opened, problems = {}, []
        for origin in dict.fromkeys(origins):
            try:
                opened[origin] = self.open(origin)
            except InputError as error:
                problems.append(str(error))
        if problems:
            raise InputError("\n\n".join(problems))
        return opened

    def unlabelled(self, given: str) -> Source:
        """A source of unlabelled images: a built-in set, or a path from the working folder."""
        if (name := find_set(given)) == "stl10":
            return open_unlabelled_stl10(self.data, lambda: self.open(Origin("stl10")))
        if name in SETS:
            return self.open(Origin(name))
        if self.packed(given).exists():
            return self.open(Origin(self.packed(given), _UNLABELLED))
        path = path_from(given, Path.cwd())
        if name and not exists(path):
            return self.open(Origin(name))
        if not given.strip() or not exists(path):
            raise InputError(
                f"The unlabelled source {given!r} is not a built-in data set "
                f"({', '.join(SET_NAMES)}), and {path} does not exist."
            )
        if split_of(path.name) == "test":
            raise InputError(
                f"{path} has the name of a test split, and test images must not be used for "
                "training. Choose another source of unlabelled images."
            )
        return self.open(Origin(path, _UNLABELLED))

    def packed(self, given: str) -> Path:
        """Where a packed sequence keeps the unlabelled source that the user calls `given`."""
        return self.data / "unlabelled" / checksum(given) / "unlabelled"
