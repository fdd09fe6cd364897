"""The two ways to a `Sequence`: from a name or a file, and from datasets in Python."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from clmodels.data.sequence import Sequence
from clmodels.data.sequence_spec import Origin, SequenceSpec
from clmodels.data.sequencefile import parse_entry, read_spec
from clmodels.data.source import Source
from clmodels.data.sources import Sources
from clmodels.data.sources.datasets import holds_datasets, read_datasets
from clmodels.errors import InputError


def load_sequence(seq: str | Path, data: str | Path | None = None) -> Sequence:
    """A named sequence, or the one in a YAML file.

    Built-in sets are looked for in `data`, and downloaded there if they are missing. It defaults
    to `$CLMODELS_DATA`, else to a folder in the user's cache.
    """
    spec, sources = read_spec(seq), Sources(data)
    return Sequence(spec, sources.open_all(entry.origin for entry in spec.entries), sources)


def sequence_from_datasets(
    train: Any,
    test: Any = None,
    *,
    classes_per_task: int | None = None,
    class_order: str | int = "fixed",
    class_names: Iterable[str] = (),
    shared_labels: bool | None = None,
    name: str = "datasets",
) -> Sequence:
    """A sequence from one torch `Dataset` cut by `classes_per_task`, or from a list of them.

    A sample is `(image, label, ...)`, or a mapping with `image` and `label`. Each is read once,
    now, and kept. Without `test`, a fifth of each class is held out. `shared_labels` says that
    a label means the same class in every dataset of the list.
    """
    several = holds_datasets(train)
    trains = list(train) if several else [train]
    tests = [None] * len(trains) if test is None else list(test) if holds_datasets(test) else [test]
    if len(tests) != len(trains):
        raise InputError(
            f"There are {len(trains)} training and {len(tests)} test datasets. "
            "Give a test dataset for each, or none."
        )
    options: dict[str, Any] = {"class_order": class_order}
    if classes_per_task is not None:
        options["classes_per_task"] = classes_per_task
    parts = [f"{name}-{n + 1}" for n in range(len(trains))] if several else [name]
    entries = tuple(parse_entry(part, options) for part in parts)
    names = tuple(class_names)
    opened = {
        Origin(part): Source.of(part, read_datasets(part, one_train, one_test, names))
        for part, one_train, one_test in zip(parts, trains, tests, strict=True)
    }
    return Sequence(SequenceSpec(name, entries, shared_labels), opened, Sources(None))
