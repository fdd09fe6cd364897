"""Finding each method's search space: the shipped one, under the user's overrides."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from clmodels import Method
from clmodels.errors import InputError, match_name
from clmodels.files.yamlfile import read_yaml
from clmodels.methods import method_names, spelt_plainly
from clmodels.options import options_of
from clmodels.setting import key_under
from sweep.plan.methods import Variant
from sweep.plan.ranges import read_ranges
from sweep.store.records import Range, Setting

_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Section:
    """Ranges by option, for a method, a label or `all`."""

    subject: str
    ranges: Mapping[str, Any]
    where: str
    #: Whether it is from an earlier launch.
    inherited: bool = False


def shipped_folder() -> Path:
    """Inside the package where that was installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    inside = package / "search_spaces"
    return inside if inside.is_dir() else package.parent / "search_spaces"


def read_overrides(space: Any, variants: Sequence[Variant]) -> list[Section]:
    """The `space` key: a folder of `<method>.yaml`, one such file, or sections by method."""
    if not space:
        return []
    subjects = _subjects(variants)
    if isinstance(space, Mapping):
        return list(_sections(space, "space", subjects))
    if not isinstance(space, str):
        raise InputError("space must be a file, a folder, or a section of ranges for each method.")
    path = Path(space)
    if not path.exists():
        raise InputError(f"space={space}: there is no such file or folder.")
    if path.is_file():
        content = _read(path)
        named = _subject_of(path, subjects)
        if named and not any(_subject_of(Path(f"{key}.yaml"), subjects) for key in content):
            return [Section(named, content, str(path))]
        return list(_sections(content, str(path), subjects))
    files = [file for file in sorted(path.iterdir()) if file.suffix.casefold() in _YAML]
    found = [Section(s, _read(f), str(f)) for f in files if (s := _subject_of(f, subjects))]
    if not found:
        raise InputError(f"space={space} contains no file named after a method, such as ewc.yaml.")
    return found


def inherited_overrides(space: Any, variants: Sequence[Variant]) -> list[Section]:
    """An earlier launch's `space`. It matters only for methods that are new to the sweep."""
    if isinstance(space, Mapping):
        sections = [Section(name, space[name], "the stored space") for name in space]
    elif any(variant.stored_space is None for variant in variants):  # format 1 has only its path
        sections = read_overrides(space, variants)
    else:
        sections = []
    return [replace(section, inherited=True) for section in sections]


def as_one_space(sections: Sequence[Section]) -> dict[str, dict[str, Any]]:
    space: dict[str, dict[str, Any]] = {}
    for section in sections:
        space.setdefault(section.subject, {}).update(section.ranges)
    return space


def _subjects(variants: Sequence[Variant]) -> list[str]:
    subjects = [name for each in variants for name in (each.label, each.grid_label) if name]
    subjects += [part.name for variant in variants for part in variant.parts]
    return [*dict.fromkeys(["all", *method_names(pretrained=True), *subjects])]


def search_space(
    variant: Variant, overrides: Sequence[Section], defaults: Setting
) -> dict[str, Range]:
    """The joined spaces of a variant's parts without its pins, each option after its conditions."""
    space: dict[str, Range | None] = dict(variant.stored_space or {})
    for section, owner in _layers(variant, overrides):
        key_of = partial(_owned_key, variant, owner)
        try:
            space |= read_ranges(section.ranges, variant.options, key_of)
        except InputError as error:
            raise InputError(f"{section.where}: {error}") from None
    searched = {key: found for key, found in space.items() if found and key not in variant.pins}
    ordered: dict[str, Range] = {}
    for key in _conditions_first(searched):
        bounds = searched[key]
        if all(other in ordered or defaults.get(other) in on for other, on in bounds.when.items()):
            ordered[key] = bounds
    return ordered


def _layers(variant: Variant, overrides: Sequence[Section]) -> Iterator[tuple[Section, str]]:
    """Each section that applies, with the method whose options it names; later ones win."""
    first, is_new = variant.parts[0].name, variant.stored_space is None
    overrides = [section for section in overrides if is_new or not section.inherited]
    for reference, part in zip(variant.references, variant.parts, strict=True) if is_new else ():
        shipped = shipped_folder() / f"{part.name}.yaml"
        if reference == part.name and shipped.exists():
            yield Section(part.name, _read(shipped), str(shipped)), part.name
        _refuse_plain_fields(part)
        yield Section(part.name, part.search_space, f"search_space of {reference}"), part.name
    owners = {"all": first} | {part.name: part.name for part in variant.parts}
    labels = filter(None, [variant.grid_label, variant.label])
    for subject, owner in (owners | {label: owners.get(label, first) for label in labels}).items():
        yield from ((section, owner) for section in overrides if section.subject == subject)
    yield Section(variant.label, variant.space, f"methods: {variant.label}: space"), first


def _refuse_plain_fields(method: type[Method]) -> None:
    for item in fields(method):
        if item.name in method.search_space and item.name not in options_of(method):
            default = 1.0 if item.default is MISSING else item.default
            raise InputError(
                f"{method.__name__} searches {item.name}, which is not an option. Declare it as "
                f'{item.name}: {type(default).__name__} = clmodels.option({default!r}, "Its help").'
            )


def _owned_key(variant: Variant, owner: str, name: str) -> str:
    own = next(options_of(part) for part in variant.parts if part.name == owner)
    key = key_under(owner, own, name)
    return variant.key(key) if "." in key else match_name(key, variant.options, "key")


def _conditions_first(space: Mapping[str, Range]) -> list[str]:
    order = TopologicalSorter({key: [k for k in space[key].when if k in space] for key in space})
    try:
        return list(order.static_order())
    except CycleError as error:
        circle = " and ".join(dict.fromkeys(error.args[1]))
        raise InputError(
            f"The `when` conditions of {circle} form a circle. Remove one of them."
        ) from None


def _sections(content: Mapping[str, Any], where: str, subjects: list[str]) -> Iterator[Section]:
    for name, ranges in content.items():
        try:
            subject = match_name(spelt_plainly(name), subjects, "method")
        except InputError as error:
            raise InputError(
                f"{where} must list the ranges under the names of methods. {error}"
            ) from None
        if not isinstance(ranges, Mapping):
            raise InputError(f"{where}: {name} must contain options, each with its range.")
        yield Section(subject, ranges, where)


def _subject_of(file: Path, subjects: list[str]) -> str | None:
    try:
        return match_name(spelt_plainly(file.stem), subjects, "method")
    except InputError:
        return None


def _read(path: Path) -> Mapping[str, Any]:
    content = read_yaml(path)
    if not content or not isinstance(content, Mapping):
        raise InputError(f"{path} must contain lines such as `strength: {{low: 1, high: 10}}`.")
    return content
