"""The keys `grid.<option>` and `grid.protocol.<field>`, each with its list of values."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from typing import Any

from clmodels.errors import InputError
from clmodels.methods import spelt_plainly
from clmodels.options import list_items
from sweep.results.grid import SHARED

Grid = dict[str, list[Any]]

PREFIX = "grid."


def take_grid(arguments: dict[str, Any]) -> Grid:
    """Remove the grid's keys from `arguments`, and return them without their prefix."""
    grid = {}
    for key in list(arguments):
        name = key.removeprefix(PREFIX)
        # Any other `grid.x` may be an option of a user's method named grid.
        if name != key and ("." in name or name in SHARED):
            grid[spelt_plainly(name)] = _values(key, arguments.pop(key))
    for name in grid.keys() & arguments.keys():
        raise InputError(f"{name} has both one value and a grid. Remove {name} or grid.{name}.")
    return grid


def combinations(grid: Mapping[str, list[Any]], most: int, what: str) -> Iterator[dict[str, Any]]:
    if (count := prod(map(len, grid.values()))) > most:
        raise InputError(f"These lists make {count:,} {what}, and the limit is {most}.")
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def _values(key: str, given: Any) -> list[Any]:
    """A value that is a list itself stands in brackets, as in `[32,16],[64]`."""
    if isinstance(given, str):
        lists = re.findall(r"\[[^][]*\]", given)
        given = lists if given.count("[") > 1 else list_items(given)
    if isinstance(given, Mapping):
        raise InputError(f"{key} must be a list of values, such as {key}=1,5,10.")
    values = [item.strip() if isinstance(item, str) else item for item in given]
    if not (values := [value for value in values if value]):
        raise InputError(f"{key} has no value. Give a list, such as {key}=1,5,10.")
    return values
