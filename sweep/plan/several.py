"""The sweeps of one command: one for each sequence, and for each value of a protocol field."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clmodels.data.sequencefile import sequence_name
from clmodels.errors import InputError, match_name
from clmodels.options import list_items, options_of
from clmodels.protocol import Protocol
from sweep.keys.arguments import read_arguments, split_arguments
from sweep.keys.spelling import spell
from sweep.plan import grid
from sweep.plan.earlier import ONCE, recall, sweeps_to_resume
from sweep.plan.request import Request, request_of

MOST_SWEEPS = 50


def read_requests(argv: Sequence[str]) -> list[Request]:
    return requests_of(read_arguments(argv), split_arguments(argv))


def requests_of(arguments: dict[str, Any], typed: dict[str, str] | None) -> list[Request]:
    """`arguments` are all the keys, and `typed` those of the command line, if there is one."""
    if typed is None:
        once = {key: "" for key in ONCE if key in arguments}
        return [replace(request, has_command=False) for request in requests_of(arguments, once)]
    if stores := sweeps_to_resume(arguments):
        requests = []
        for store in stores:
            name = {"name": store.name}
            requests.append(request_of(arguments | name, typed | name, recall(store, arguments)))
    else:
        requests = list(_new_requests(arguments, typed))
    return [replace(request, whole_command=typed) for request in requests]


def _new_requests(arguments: dict[str, Any], typed: dict[str, str]) -> Iterator[Request]:
    rest = dict(arguments)
    fields = {
        key: _distinct(key, values)
        for key, values in grid.take_grid(rest).items()
        if key.startswith("protocol.")
    }
    rest = {key: arguments[key] for key in arguments if key.removeprefix(grid.PREFIX) not in fields}
    lists = {"seq": _sequences(arguments.get("seq", "")), **fields}
    varied = [key for key, values in lists.items() if len(values) > 1]
    for values in grid.combinations(lists, MOST_SWEEPS, "sweeps"):
        own = dict(_as_typed(key, values[key]) for key in varied)
        group = arguments.get("name") if varied else None
        named = {"name": "-".join([group, *(_word(k, values[k]) for k in varied)])} if group else {}
        yield replace(request_of(rest | values | named, typed | own | named), group=group)


def _sequences(given: Any) -> list[Any]:
    if isinstance(given, str):
        given = [given] if Path(given).is_file() else list_items(given)
    if not isinstance(given, list):
        return [given]  # for the usual error
    listed = [seq.strip() if isinstance(seq, str) else seq for seq in given]
    listed = [seq for seq in listed if seq] or [""]
    names = [sequence_name(seq) for seq in listed] if len(listed) > 1 else []
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"seq names {name} twice. Keep one, or rename one of the files.")
    return listed


def _distinct(key: str, values: list[Any]) -> list[str]:
    name = match_name(key.removeprefix("protocol."), options_of(Protocol), "field of the protocol")
    option = options_of(Protocol)[name]
    parsed = (option.parse(value, grid.PREFIX + key) for value in values)
    return list(dict.fromkeys(option.none_means if v is None else spell(v) for v in parsed))


def _as_typed(key: str, value: str) -> tuple[str, str]:
    """A grid of one value, since it must replace a config file's grid."""
    if key == "seq":
        return key, value
    return grid.PREFIX + key, f"[[{value}]]" if "," in value else value


def _word(key: str, value: str) -> str:
    """A part of a sweep's name."""
    word = sequence_name(value) if key == "seq" else f"{key.rpartition('.')[2]}-{value}"
    return re.sub(r"[^\w.+-]+", "-", word).strip(".-")
