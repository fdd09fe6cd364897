"""The methods that a command names, each with its label and its pinned options."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import clmodels
from clmodels import Method, revisions
from clmodels.errors import InputError, match_name
from clmodels.methods import default_options, find_parts, method_names, spelt_plainly, split_method
from clmodels.options import Option, options_of
from clmodels.protocol import Protocol, is_own
from clmodels.setting import RunOptions, key_under
from sweep.keys.arguments import flatten
from sweep.keys.settings import BufferOptions
from sweep.plan.keys import refuse_unused
from sweep.store.records import Range, Setting
from sweep.worker.own_code import OwnCode, collect

MOST_METHODS = 200


@dataclass(frozen=True)
class Variant:
    """One method or combination, under the label of its study."""

    label: str
    #: How to find each part: our name for it, or the user's reference to their own.
    references: tuple[str, ...]
    parts: tuple[type[Method], ...]
    pins: Setting
    #: A search space given with the label.
    space: Mapping[str, Any]
    #: The pins that were given with the label.
    own_keys: frozenset[str] = frozenset()
    #: As in `StudyRecord`.
    grid: Setting = field(default_factory=dict)
    grid_label: str | None = None
    #: In a resumed sweep, what it searched last. That replaces all spaces but one given now.
    stored_space: Mapping[str, Range] | None = None

    @property
    def method(self) -> str:
        return "+".join(self.references)

    @property
    def options(self) -> dict[str, Option]:
        return _options(self.parts)

    def key(self, name: str) -> str:
        return _key(name, self.parts)

    def defaults(self, protocol: Protocol) -> Setting:
        usual: dict[str, Any] = default_options(self.method, protocol)
        own = {key: value for key, value in usual.items() if not self.options[key].added}
        return clmodels.Setting.of(own | self.pins).values

    def own_code(self) -> dict[str, OwnCode]:
        return {reference: collect(reference) for reference in self.references if is_own(reference)}

    def identity(self, protocol: Protocol, *, classes_recur: bool = True) -> dict[str, str]:
        own = self.own_code()
        each = {
            part.name: own[reference].identity
            if reference in own
            else str(revisions.of_method(part.name, part.revision, protocol, classes_recur))
            for reference, part in zip(self.references, self.parts, strict=True)
        }
        together = {pair: str(n) for pair, n in revisions.of_combination(each).items()}
        handling = {"the handling of own methods": str(revisions.OWN_CODE)} if own else {}
        return each | together | handling


def read_variants(methods: Any, pins: Mapping[str, Any]) -> list[Variant]:
    """`methods` is text, a list, or a mapping from labels to a `method` and its pins."""
    variants = [make_variant(*entry, pins) for entry in entries_of(methods, Protocol())]
    check_variants(variants, pins)
    return variants


def entries_of(methods: Any, protocol: Protocol) -> list[tuple[str | None, dict[str, Any]]]:
    """Each one's label, if it has one, and its `method` with its own keys."""
    entries = list(_entries(methods, protocol))
    _check_count(len(entries) or 1)
    return entries


def _check_count(count: int) -> None:
    if not 0 < count <= MOST_METHODS:
        raise InputError(
            f"methods must name 1 to {MOST_METHODS} methods, as in methods=ewc,lwf. "
            "Each value of a grid counts as one."
        )


def check_variants(variants: Sequence[Variant], pins: Mapping[str, Any]) -> None:
    _check_count(len(variants))
    refuse_unused(pins, (part.name for variant in variants for part in variant.parts))
    for name in _for_every_buffer(pins):
        if not any(name in options_of(part) for variant in variants for part in variant.parts):
            raise InputError(
                f"{name}={pins[name]} would do nothing, because none of the methods has that "
                "option. Add a method that has it, such as er, or remove the key."
            )
    for label, count in Counter(variant.label.casefold() for variant in variants).items():
        if count > 1:
            raise InputError(
                f"methods names {label} twice. "
                "Keep one, or give each its own label in a config file."
            )


def _working_in(protocol: Protocol) -> list[str]:
    """But for one that would run the backbone where all others need only its cached features."""
    return [
        part.name
        for (part,) in map(find_parts, method_names(pretrained=True))
        if protocol.scenario in part.scenarios and protocol.tuning in part.tunings
        if not part.needs_images
    ]


def _for_every_buffer(pins: Mapping[str, Any]) -> list[str]:
    given = ((name, spec) for name, spec in options_of(BufferOptions).items() if name in pins)
    return [name for name, spec in given if spec.parse(pins[name]) is not None]


def _entries(methods: Any, protocol: Protocol) -> Iterator[tuple[str | None, dict[str, Any]]]:
    if isinstance(methods, str):
        for name in filter(None, map(str.strip, methods.split(","))):
            names = _working_in(protocol) if name.casefold() == "all" else [name]
            yield from ((None, {"method": each}) for each in names)
    elif not isinstance(methods, Mapping):
        for item in methods:
            yield from _entries(item, protocol)
    elif isinstance(methods.get("method"), str):
        body = flatten(methods, "methods")
        yield body.pop("label", None), body
    else:
        for label, given in methods.items():
            body = {"method": given or label} if isinstance(given, str) else given
            if not isinstance(body, Mapping):
                raise InputError(
                    f"methods: {label} must contain a method and its options, not a list."
                )
            body = {"method": label} | flatten(body, f"methods: {label}")
            yield (label if body["method"] != label else None), body


def make_variant(label: str | None, body: dict[str, Any], shared: Mapping[str, Any]) -> Variant:
    name, space = body.pop("method"), body.pop("space", {})
    if not isinstance(name, str) or not isinstance(space, Mapping):
        raise InputError(
            f"methods: in {label}, `method` must be the name of a method, "
            "and `space` must give a range for each option."
        )
    parts = find_parts(name)
    references = tuple(
        given if is_own(given) else part.name
        for given, part in zip(split_method(name), parts, strict=True)
    )
    label = label.strip() if label else "+".join(part.name for part in parts)
    if not re.fullmatch(r"[^,\x00-\x1f]{1,100}", label):
        raise InputError(f"The label {label!r} must have 1 to 100 characters and no comma.")
    owners = {"", *(part.name for part in parts)}
    options = _options(parts)
    given = {
        f"{part.name}.{name}": shared[name]
        for name in _for_every_buffer(shared)
        for part in parts
        if name in options_of(part)
    } | {
        key: value
        for key, value in shared.items()
        if key.rpartition(".")[0] in owners and key not in options_of(BufferOptions)
    }
    keyed = [(match_name(key, options, "key"), value) for key, value in given.items()]
    keyed += [(_key(key, parts), value) for key, value in body.items()]
    pins = {key: options[key].parse(value, key) for key, value in keyed}
    return Variant(label, references, parts, pins, space, frozenset(_key(k, parts) for k in body))


def _options(parts: tuple[type[Method], ...]) -> dict[str, Option]:
    own = {f"{part.name}.{name}": spec for part in parts for name, spec in options_of(part).items()}
    return own | options_of(RunOptions)


def _key(name: str, parts: tuple[type[Method], ...]) -> str:
    """An option's full key. Without its method's name, it is an option of the first part."""
    name = spelt_plainly(name).strip().casefold().replace("protocol.learning", "learning")
    return match_name(key_under(parts[0].name, options_of(parts[0]), name), _options(parts), "key")
