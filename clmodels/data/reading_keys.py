"""The keys of a sequence file that say how to read a source."""

import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from clmodels.data.file_values import keyed, names_of, paths_of, text_of
from clmodels.data.sequence_spec import Reading
from clmodels.data.values import ValueRange
from clmodels.errors import InputError, match_name
from clmodels.options import Option

_OPTIONS = (
    Option("white_level", float, None, above=0),
    Option("skip_broken", bool, False),
    Option("mix_sessions", bool, False),
)
_RANGE = Option("value_range", float, (), many=True)
_SHAPE = Option("image_shape", int, (), at_least=1, at_most=4096, many=True)
_LEVELS = ("class", "split", "session", "any")
_ROLES = ("path", "image", "label", "split", "session")

READING_KEYS = (
    *("columns", "root", "levels", "image_shape", "value_range", "packed_range", "test_sessions"),
    *(option.name for option in _OPTIONS),
)


def parse_reading(values: dict[str, Any], base: Path) -> Reading:
    parsers: dict[str, Callable[[Any], Any]] = {
        "columns": _columns,
        "root": lambda value: paths_of(value, "root", base),
        "levels": _levels,
        "image_shape": _image_shape,
        "value_range": _value_range,
        "packed_range": _packed_range,
        "test_sessions": lambda value: names_of(value, "test_sessions"),
        **{option.name: option.parse for option in _OPTIONS},
    }
    if {"white_level", "value_range"} <= values.keys():
        raise InputError("`white_level` and `value_range` both say what is white. Keep one.")
    return Reading(
        base=base, **{key: parsers[key](values[key]) for key in parsers if key in values}
    )


def _columns(value: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict):
        raise InputError(
            "`columns` must give each column's header or number, such as "
            "`columns: {path: id, label: species}`."
        )
    given = keyed(value, _ROLES, "")
    if "image" in given and given.setdefault("path", given["image"]) != given.pop("image"):
        raise InputError("In `columns`, `path` and `image` mean the same. Keep one.")
    columns = {role: text_of(name, f"columns: {role}") for role, name in given.items()}
    if "0" in columns.values():
        raise InputError("In `columns`, the first column has the number 1, not 0.")
    return tuple(sorted(columns.items()))


def _levels(value: Any) -> tuple[str, ...]:
    written = re.sub(r"[/\\]", ",", value.strip("/\\ ")) if isinstance(value, str) else value
    levels = tuple(match_name(name, _LEVELS, "level") for name in names_of(written, "levels"))
    if "class" not in levels or any(levels.count(name) > 1 for name in {*_LEVELS} - {"any"}):
        raise InputError(
            "`levels` must have `class` once, and `split` and `session` at most once, "
            "such as `levels: session/class`."
        )
    return levels


def _image_shape(value: Any) -> tuple[int, ...]:
    written = re.sub("[xX×]", ",", value.strip("()")) if isinstance(value, str) else value
    shape: tuple[int, ...] = _SHAPE.parse(written)
    if len(shape) not in (2, 3):
        raise InputError("`image_shape` needs two or three numbers, such as [32, 32, 3].")
    return shape


def _value_range(value: Any) -> tuple[float, ...]:
    ends: tuple[float, ...] = _RANGE.parse(value)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError("`value_range` needs black and then a higher white, such as [-1, 1].")
    return ends


def _packed_range(value: Any) -> ValueRange:
    parts: tuple[float, ...] = _RANGE.parse(value)
    if len(parts) != len(fields(ValueRange)):
        raise InputError("`packed_range` is only for packed sequences. Use `value_range`.")
    return ValueRange(parts[0], parts[1], *map(bool, parts[2:]))
