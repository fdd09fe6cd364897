"""Telling our writing from the user's in a database of version 0.1, which kept no record of it."""

import re
from collections.abc import Mapping

from sweep.mirror import view
from sweep.mirror.edits import NAME, NOTE, WROTE
from sweep.mirror.entries import Entry

_FILES = r"curve\.png|report/(figures/.*\.png|(pareto|trials|runs|index)[\w-]*\.\w+)"
_VALUES = {
    "trial": r"\d+",
    "phase": "search|confirm",
    "split": "validation|test",
    "state": "complete|diverged|failed",
    "origin": "ladder|random|model",
    "progress": r"\d+ of \d+ trials|no search",
    "recommended": r".*/\d+",
    "mlflow.runColor": "#[0-9A-F]{6}",  # a browser's colour picker writes lower case
    "sweep.ladder": ".*",
    view.TAG: '.*"front/.*',
}
_SENTENCES = (
    r"(Means over [\d,]+ seeds?|(\d+ of \d+ (diverged|failed)(, )?)+), on the \w+ split\.",
    r"The metrics without a prefix are \w+ for the recommended setting, on the validation split\. "
    r"Those under `curve/` and `front/` are series along the strength\. MLflow lists only their "
    r"last point, so look at them in a chart\. This command trains the recommended setting:",
    r"[^.\n]+(\.\w[^.\n]*)* under the .+? protocol\. A method's run shows its recommended setting "
    r"on validation, holds its trials as children, and has the report among its artifacts\.",
)
_ANY_COMMAND = r"python -m sweep\.train .* seed=\d+ split=\w+"


def without_ours(found: Mapping[str, str], entry: Entry | None = None) -> dict[str, str]:
    """Such tags without what we wrote there. `entry` is what their run should hold today."""
    if WROTE in found:
        return dict(found)
    method, trial = (re.escape(found.get(key, "")) for key in ("method", "trial"))
    values = _VALUES | {NAME: rf"{method}(/{trial}( \S+=\S+)*( \(confirmed on .*\))?)?"}
    values |= {} if entry else {"method": ".*", "sequence": ".*"}
    tags = {k: v for k, v in found.items() if not (k in values and re.fullmatch(values[k], v))}

    note = tags.pop(NOTE, "")
    is_same = entry and entry.tags.get("recommended") == found.get("recommended")
    command = re.escape(entry.command) if entry and is_same else _ANY_COMMAND
    errors = r"(\n\n    .*(\n    .*)*){0,2}" * (found.get("state") in ("diverged", "failed"))
    for ours in (rf"(\n\n)?    {command}$({errors})", *_SENTENCES):
        note = re.sub(ours, "", note, count=1, flags=re.MULTILINE)
    note = re.sub(r"\A(\s*\n| (?=\S))", "", note).rstrip()  # an indented block keeps its indent
    return tags | ({NOTE: note} if note else {})


def is_series(metric: str) -> bool:
    """MLflow drew these as lines across the gaps in them. They are not carried over."""
    return metric.startswith(("curve/", "front/"))


def is_our_file(name: str) -> bool:
    return bool(re.fullmatch(_FILES, name))


def is_our_param(key: str, entry: Entry | None) -> bool:
    """An option that a grid set had its method's name in front."""
    return entry is None or not entry.params.keys().isdisjoint([key, key.rpartition(".")[2]])
