"""The kinds of value in a sequence file: text, lists, mappings, paths and sources."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from clmodels.data.catalogue import SET_NAMES, find_set
from clmodels.data.names import exists, path_from, plain
from clmodels.data.sequence_spec import HubAddress, Location, SplitPaths
from clmodels.errors import InputError, match_name

_HUB_ID = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"
_HUB_ADDRESS = re.compile(
    rf"(hf://datasets/|https://huggingface\.co/datasets/){_HUB_ID}"
    r"((@|/tree/)(?P<revision>refs/\w+/\w+|[\w.-]+))?(?P<inside>(/[^/.][^/]*)*)/?"
)


def keyed(content: Any, known: Iterable[str], fix: str) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise InputError(f"It must contain `key: value` pairs. {fix}")
    values: dict[str, Any] = {}
    for given, value in content.items():
        key = match_name(given, known, "key")
        if key in values:
            raise InputError(f"`{key}` is given twice. Keep one.")
        values[key] = value
    return {key: value for key, value in values.items() if value != ""}  # as if left out


def text_of(value: Any, key: str) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise InputError(f"`{key}` needs a single value, not {value!r}.")
    return value.strip()


def names_of(value: Any, key: str) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list) or not items:
        raise InputError(f"`{key}` must be a list, such as [cat, dog].")
    return tuple(plain(text_of(item, f"each of {key}")) for item in items)


def location_of(written: Any, base: Path, notes: list[str]) -> Location:
    """What `source` names. The user's own images are never passed over for others."""
    if isinstance(written, dict):
        return paths_of(written, "source", base)
    text = text_of(written, "source")
    if name := find_set(text):
        if not exists(base / text):
            return name
        notes.append(f"`source: {text}` is {base / text}, not the built-in set of that name.")
    return _hub_address(text, base) or _existing(text, "source", base)


def paths_of(written: Any, key: str, base: Path) -> Path | SplitPaths:
    """A path that exists, or one for each split."""
    if not isinstance(written, dict):
        return _existing(text_of(written, key), key, base)
    paths = keyed(written, SplitPaths._fields, "")
    if len(paths) != 2:
        raise InputError(f"A `{key}` in two parts needs both `train` and `test`.")
    return SplitPaths(**{part: _existing(text_of(paths[part], part), key, base) for part in paths})


def _hub_address(text: str, base: Path) -> HubAddress | None:
    if found := _HUB_ADDRESS.fullmatch(text):
        return HubAddress(found["repository"], found["revision"], found["inside"].lstrip("/"))
    if "://" in text:
        raise InputError(
            f"The source {text!r} is not a data set on Hugging Face, which is written as "
            "hf://datasets/OWNER/NAME. Download other data first, and give their path."
        )
    # A path with a mistake in it should not be sent to a server.
    if not re.fullmatch(_HUB_ID, text) or re.search(r"\.[a-zA-Z]{3,7}$", text):
        return None
    folder = base / text.partition("/")[0]
    return None if exists(folder) or _closest(folder, (), 0.7) else HubAddress(text, None, "")


def _existing(text: str, key: str, base: Path) -> Path:
    path = path_from(text, base)
    if exists(path):
        return path.absolute()
    missing = f"{path.absolute()} does not exist (paths are relative to the sequence file)."
    close = _closest(path, SET_NAMES if key == "source" else ())
    hint = f" Did you mean {close!r}?" if close else ""
    if key != "source":
        raise InputError(f"`{key}: {text}`: {missing}{hint}")
    hint = hint or f" Built-in: {', '.join(SET_NAMES)}."
    if re.fullmatch(_HUB_ID, text):
        hint += f" For a data set on Hugging Face, write hf://datasets/{text}."
    raise InputError(f"The source {text!r} is not a built-in data set, and {missing}{hint}")


def _closest(path: Path, also: Iterable[str], likeness: float = 0.6) -> str | None:
    beside = [other.name for other in path.parent.glob("*")] if exists(path.parent) else []
    by_spelling = {name.casefold(): name for name in (*also, *beside)}
    close = get_close_matches(path.name.casefold(), by_spelling, n=1, cutoff=likeness)
    return by_spelling[close[0]] if close else None
