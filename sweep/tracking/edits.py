"""Updating tags that a user may edit too. A run's name and a description are tags as well.

One more tag remembers what we last wrote. Whatever differs from that is the user's, and stays.
"""

import json
from collections.abc import Mapping

from sweep.store.records import digest

NAME, NOTE = "mlflow.runName", "mlflow.note.content"
#: The UI shows no tag that starts with `mlflow.`.
WROTE = "mlflow.sweep.tags"
LONGEST_NOTE = 8000


def remembered(ours: Mapping[str, str]) -> str:
    return json.dumps({key: _mark(ours[key]) for key in sorted(ours)})


def merged(found: Mapping[str, str], ours: Mapping[str, str]) -> dict[str, str]:
    """The tags `found`, with `ours` in place of those that we wrote before."""
    tags = dict(found)
    before = json.loads(tags.pop(WROTE, "{}"))  # it goes last, to be written last
    for key in before.keys() | ours.keys():
        new, mark = ours.get(key, ""), before.get(key)
        if _mark(new) == mark or tags.get(key) == new:
            continue
        if key not in tags or _mark(tags[key]) == mark:
            tags[key] = new
        elif key == NOTE:
            tags[key] = _merged_note(tags[key], mark, new)
        if not tags[key]:
            del tags[key]
    return tags | {WROTE: remembered(ours)}


def users_own(found: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in merged(found, {}).items() if key != WROTE}


def _merged_note(note: str, mark: str | None, new: str) -> str:
    """Our text is replaced where it stands. If the user has changed it, the new one goes below."""
    length = int(mark.partition(":")[0]) if mark else 0
    starts = range(len(note) - length + 1) if mark else ()
    start = next((at for at in starts if _mark(note[at : at + length]) == mark), None)
    if start is not None:
        above, below = note[:start], note[start + length :]
    else:
        above, below = note + "\n\n" * bool(new), ""
    whole = above + new + below
    return (whole if len(whole) <= LONGEST_NOTE else above + below).strip("\n")


def _mark(text: str) -> str:
    return f"{len(text)}:{digest(text)[:10]}"
