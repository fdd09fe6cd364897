"""From what `seq` says, a name or a YAML file, to a `SequenceSpec`."""

import dataclasses
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from clmodels.data.catalogue import SEQUENCES, SETS, find_set
from clmodels.data.limits import MOST_TASKS
from clmodels.data.names import composed, exists, path_from
from clmodels.data.sequence_spec import Location, SequenceSpec, SourceEntry, SplitPaths
from clmodels.errors import InputError, match_name
from clmodels.files.yamlfile import read_yaml
from clmodels.options import Option, options_of
from clmodels.protocol import Protocol

_PROTOCOL_KEYS = ("image_size", "channels", "train_images", "validation_images", "test_images")

_ENTRY_OPTIONS = {
    option.name: option
    for option in (
        Option("classes_per_task", int, None, at_least=1),
        Option("first_task_classes", int, None, at_least=1),
        Option("permute", bool, False),
        Option("task_count", int, None, at_least=1, at_most=MOST_TASKS),
    )
}
#: These take a number, or one of some words.
_NUMBER_OR_WORD = {
    "class_order": (
        Option("class_order", int, None, at_least=0, at_most=2**32 - 1),
        ("fixed", "seed"),
    ),
    "rotate": (Option("rotate", float, 0, at_least=-360, at_most=360), ("random",)),
}
_REPEAT = Option("repeat", int, 1, at_least=1, at_most=MOST_TASKS)
_SHARED_LABELS = Option("shared_labels", bool, None)
# Written at the top of a file, these hold for every entry that doesn't set its own.
_INHERITED_KEYS = ("source", "classes", "labels", "repeat", *_ENTRY_OPTIONS, *_NUMBER_OR_WORD)
_FILE_KEYS = ("name", "tasks", "shared_labels", *_INHERITED_KEYS, *_PROTOCOL_KEYS)
_SIMPLEST = "The simplest sequence file has two lines: `source: FOLDER` and `classes_per_task: 2`."


def sequence_name(seq: str | Path) -> str:
    """The canonical name of a built-in sequence, or the name of the sequence in a YAML file."""
    return read_spec(seq).name


def read_spec(seq: str | Path) -> SequenceSpec:
    """The spec of a named sequence or of a sequence file. Opens no source."""
    text = str(seq).strip()
    path = path_from(text, Path())
    if path.suffix.casefold() not in (".yaml", ".yml"):
        try:
            name = match_name(text, SEQUENCES, "sequence")
        except InputError:
            if not text or not exists(path):
                raise
            raise InputError(
                f"seq={text} is neither a named sequence nor a .yaml file. {_SIMPLEST}"
            ) from None
        return SequenceSpec(name, SEQUENCES[name])
    content = read_yaml(path)
    try:
        return _spec(content, path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_entry(source: Location, values: dict[str, Any]) -> SourceEntry:
    """An entry from the values of its keys, which may be text."""
    options = {
        key: spec.parse(values[key]) for key, spec in _ENTRY_OPTIONS.items() if key in values
    }
    options |= {key: _number_or_word(key, values[key]) for key in _NUMBER_OR_WORD if key in values}
    if "first_task_classes" in options and "classes_per_task" not in options:
        raise InputError("`first_task_classes` needs `classes_per_task`, for the later tasks.")
    classes, labels = (
        _names(values[key], key) if key in values else () for key in ("classes", "labels")
    )
    name = _text(values["name"], "name") if "name" in values else None
    return SourceEntry(source, classes, labels, name=name, **options)


def _number_or_word(key: str, value: Any) -> Any:
    number, words = _NUMBER_OR_WORD[key]
    if (word := str(value).strip().casefold()) in words:
        return word
    try:
        return number.parse(value)
    except InputError:
        allowed = f"{', '.join(words)}, or {number.allowed}"
        raise InputError(f"{key}={value} is not allowed: it must be {allowed}.") from None


def _spec(content: Any, path: Path) -> SequenceSpec:
    top = _keyed(content, _FILE_KEYS, _SIMPLEST)
    if not {"tasks", "classes_per_task", "repeat"} & top.keys():
        raise InputError(f"It needs `tasks` or `classes_per_task`. {_SIMPLEST}")
    listed = top.get("tasks", [{}])
    if not isinstance(listed, list) or not listed:
        raise InputError("`tasks` must be a list. To set how many there are, use `task_count`.")
    if len(listed) > MOST_TASKS:
        raise InputError(f"{len(listed):,} tasks are more than the limit of {MOST_TASKS:,}.")
    inherited = {key: top[key] for key in _INHERITED_KEYS if key in top}
    entries, notes = [], list[str]()
    for number, written in enumerate(listed, start=1):
        try:
            own = {"classes": written} if isinstance(written, list) else written
            example = "Write it as `{source: cifar10, classes: [cat, dog]}`."
            values = inherited | _keyed(own, ("name", *_INHERITED_KEYS), example)
            if "source" not in values:
                raise InputError("It needs a `source`: a built-in set, a folder or a file.")
            entry = parse_entry(_location(values["source"], path.parent, notes), values)
            entries += [entry] * _REPEAT.parse(values.get("repeat", 1))
        except InputError as error:
            raise InputError(f"task {number}: {error}" if "tasks" in top else str(error)) from None
    if len(entries) > MOST_TASKS:
        raise InputError(f"{len(entries):,} tasks are more than the limit of {MOST_TASKS:,}.")
    fields = {
        key: options_of(Protocol)[key].parse(top[key]) for key in _PROTOCOL_KEYS if key in top
    }
    dataclasses.replace(Protocol(), **fields)
    shared = _shared_labels(top, entries)
    return SequenceSpec(_name(top, path), tuple(entries), shared, fields, tuple(notes), path)


def _shared_labels(top: dict[str, Any], entries: list[SourceEntry]) -> bool | None:
    shared: bool | None = (
        _SHARED_LABELS.parse(top["shared_labels"]) if "shared_labels" in top else None
    )
    if not any(entry.labels for entry in entries):
        return shared
    if shared is False:
        raise InputError("`labels` can't be used with `shared_labels: false`. Remove one of them.")
    return True


def _name(top: dict[str, Any], path: Path) -> str:
    """The name becomes a folder's, so it must not be able to lead anywhere."""
    given = _text(top["name"], "name") if "name" in top else path.stem
    name = re.sub(r"[^\w.+-]+", "-", composed(given)).strip(".-")[:100]
    if "name" in top and re.search(r"[/\\]|^\.", given):
        raise InputError(f"The name {given!r} looks like a path. Use letters, digits and hyphens.")
    return name or "sequence"


def _keyed(content: Any, known: Iterable[str], fix: str) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise InputError(f"It must contain `key: value` pairs. {fix}")
    values: dict[str, Any] = {}
    for given, value in content.items():
        key = match_name(given, known, "key")
        if key in values:
            raise InputError(f"`{key}` is given twice. Keep one.")
        values[key] = value
    return {key: value for key, value in values.items() if value != ""}  # as if left out


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise InputError(f"`{key}` needs a single value, not {value!r}.")
    return value.strip()


def _names(value: Any, key: str) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list) or not items:
        raise InputError(f"`{key}` must be a list, such as [cat, dog].")
    return tuple(_text(item, f"each of {key}") for item in items)


def _location(written: Any, base: Path, notes: list[str]) -> Location:
    if isinstance(written, dict):
        paths = _keyed(written, SplitPaths._fields, "")
        if len(paths) != 2:
            raise InputError("A `source` in two parts needs both `train` and `test`.")
        return SplitPaths(**{key: _existing(_text(paths[key], key), base) for key in paths})
    text = _text(written, "source")
    if name := find_set(text):
        # The user's own images are never passed over for a built-in set's.
        if not exists(base / text):
            return name
        notes.append(f"`source: {text}` is {base / text}, not the built-in set of that name.")
    return _existing(text, base)


def _existing(text: str, base: Path) -> Path:
    path = path_from(text, base)
    if exists(path):
        return path.absolute()
    beside = [other.name for other in path.parent.glob("*")] if exists(path.parent) else []
    by_spelling = {name.casefold(): name for name in (*SETS, *beside)}
    close = get_close_matches(path.name.casefold(), by_spelling, n=1)
    hint = f"Did you mean {by_spelling[close[0]]!r}?" if close else f"Built-in: {', '.join(SETS)}."
    raise InputError(
        f"The source {text!r} is not a built-in data set, and {path.absolute()} does not exist "
        f"(paths are relative to the sequence file). {hint}"
    )
