"""From what `seq` says, a name or a YAML file, to a `SequenceSpec`."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from clmodels.data.catalogue import PROTOCOL_FIELDS, SEQUENCES
from clmodels.data.file_values import keyed, location_of, names_of, text_of
from clmodels.data.limits import MOST_TASKS
from clmodels.data.names import composed, exists, path_from
from clmodels.data.reading_keys import READING_KEYS, parse_reading
from clmodels.data.sequence_spec import Location, SequenceSpec, SourceEntry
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
        Option("sessions_per_task", int, None, at_least=1),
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
_LISTS = ("classes", "labels", "sessions")
_REPEAT = Option("repeat", int, 1, at_least=1, at_most=MOST_TASKS)
_SHARED_LABELS = Option("shared_labels", bool, None)
# Written at the top of a file, these hold for every entry that doesn't set its own.
_INHERITED_KEYS = ("source", "repeat", *_LISTS, *_ENTRY_OPTIONS, *_NUMBER_OR_WORD, *READING_KEYS)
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
        return SequenceSpec(name, SEQUENCES[name], protocol_fields=PROTOCOL_FIELDS.get(name, {}))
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
    options |= {key: names_of(values[key], key) for key in _LISTS if key in values}
    name = text_of(values["name"], "name") if "name" in values else None
    return SourceEntry(source, name=name, **options)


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
    top = keyed(content, _FILE_KEYS, _SIMPLEST)
    if not {"tasks", "classes_per_task", "sessions_per_task", "repeat"} & top.keys():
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
            values = inherited | keyed(own, ("name", *_INHERITED_KEYS), example)
            if "source" not in values:
                raise InputError("It needs a `source`: a built-in set, a folder or a file.")
            entry = parse_entry(location_of(values["source"], path.parent, notes), values)
            entry = dataclasses.replace(entry, reading=parse_reading(values, path.parent))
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
    given = text_of(top["name"], "name") if "name" in top else path.stem
    name = re.sub(r"[^\w.+-]+", "-", composed(given)).strip(".-")[:100]
    if "name" in top and re.search(r"[/\\]|^\.", given):
        raise InputError(f"The name {given!r} looks like a path. Use letters, digits and hyphens.")
    return name or "sequence"
