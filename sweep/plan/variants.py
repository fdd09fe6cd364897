"""The variants that a launch trains: those named, a grid's, and those of the sweep it resumes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from clmodels.errors import InputError, match_name
from clmodels.methods import spelt_plainly
from clmodels.protocol import Protocol
from sweep.keys.spelling import spell
from sweep.plan import grid as grids
from sweep.plan.earlier import Earlier, last_method_of
from sweep.plan.grid import Grid
from sweep.plan.keys import refuse_unused
from sweep.plan.methods import MOST_METHODS, Variant, check_variants, entries_of, make_variant
from sweep.plan.request import Request
from sweep.store.records import StudyRecord


def choose_variants(request: Request, protocol: Protocol) -> list[Variant]:
    pins, grid = request.keys.pins, request.grid
    if request.earlier:
        variants = _resumed(request, request.earlier, protocol)
    else:
        named = (make_variant(*entry, pins) for entry in entries_of(request.methods, protocol))
        variants = [each for variant in named for each in _expanded(variant, grid)]
    new_keys = {key.removeprefix(grids.PREFIX) for key in request.given}
    check_variants(variants, {key: pins[key] for key in pins if key in new_keys})
    for key in grid.keys() & new_keys:
        refuse_unused([key], (part.name for variant in variants for part in variant.parts))
        if not any(key in variant.grid for variant in variants):
            raise InputError(
                f"grid.{key} would do nothing: each method either lacks that option, or has its "
                "own value for it. Add a method that has it, or remove the key."
            )
    return variants


def _resumed(request: Request, earlier: Earlier, protocol: Protocol) -> list[Variant]:
    """The stored ones keep their own pins and spaces, under the keys that are given now."""
    pins, grid = request.keys.pins, request.grid
    new_pins = {key: pins[key] for key in pins if key in request.given}
    new_grid = {key: grid[key] for key in grid if grids.PREFIX + key in request.given}
    stored = earlier.results.studies

    def stored_as(label: str) -> list[StudyRecord]:
        name = spelt_plainly(label).strip().casefold()
        return [s for s in stored if name in (s.label.casefold(), (s.grid_label or "").casefold())]

    kept = [] if request.methods else list(stored)
    added: list[Variant] = []
    for label, body in entries_of([request.methods or [], request.added], protocol):
        if not (studies := stored_as(label or body["method"])):
            variant = make_variant(label, body, pins)
            added += [] if (studies := stored_as(variant.label)) else _expanded(variant, grid)
        kept += studies
    carried = {study.label: _carried(study, earlier, new_pins) for study in kept}
    for variant in list(carried.values()):
        if new_grid and variant.grid_label:
            wider = {key: [value] for key, value in variant.grid.items()} | new_grid
            free = {key for name in variant.grid for key in _options_of(variant, name)}
            own = {key: value for key, value in variant.pins.items() if key not in free}
            bare = replace(variant, label=variant.grid_label, pins=own, own_keys=frozenset())
            carried = {each.label: each for each in _expanded(bare, wider)} | carried
        elif new_grid:
            carried = {each.label: each for each in _expanded(variant, new_grid)} | carried
    order = [study.label for study in stored]
    old = sorted(carried.values(), key=lambda each: [*order, each.label].index(each.label))
    return [*old, *added]


def _carried(study: StudyRecord, earlier: Earlier, pins: Mapping[str, Any]) -> Variant:
    variant = make_variant(study.label, {"method": last_method_of(earlier.results, study)}, pins)
    return replace(
        variant,
        pins=study.pins | variant.pins,
        grid=study.grid,
        grid_label=study.grid_label,
        stored_space=earlier.results.budget(study).space,
    )


def _expanded(variant: Variant, grid: Grid) -> Iterator[Variant]:
    """One for each combination of the values of the grid's options that it has."""
    keys = {name: found for name in grid if (found := _options_of(variant, name))}
    values = {
        name: [*dict.fromkeys(variant.options[own[0]].parse(v, f"grid.{name}") for v in grid[name])]
        for name, own in keys.items()
    }
    if not keys:
        yield variant
        return
    for chosen in grids.combinations(values, MOST_METHODS, f"variants of {variant.label}"):
        pins = {key: value for name, value in chosen.items() for key in keys[name]}
        words = [
            f"{name.removeprefix(f'{variant.label}.')}={spell(value).replace(',', '-')}"
            for name, value in chosen.items()
        ]
        space = variant.stored_space
        yield replace(
            variant,
            label=" ".join([variant.label, *words]),
            pins=variant.pins | pins,
            grid=chosen,
            grid_label=variant.label,
            stored_space=space and {key: space[key] for key in space if key not in pins},
        )


def _options_of(variant: Variant, name: str) -> list[str]:
    """The keys that a grid's key sets in it. A label's own value for one stands."""
    owner = name.rpartition(".")[0]
    if not owner:
        keys = [key for key in variant.options if key.rpartition(".")[2] == name]
    elif any(part.name == owner for part in variant.parts):
        keys = [match_name(name, variant.options, "key")]
    else:
        keys = []
    return [key for key in keys if key not in variant.own_keys]
