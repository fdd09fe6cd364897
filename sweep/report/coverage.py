"""How much of a sweep a report was made from, so that it is never replaced by one with less."""

import json

from sweep.results.gaps import WAY_OUT, Incomplete, require_readable
from sweep.results.trials import Results
from sweep.store.files import write_atomically

_FILE = ".coverage.json"


def refuse_less(results: Results) -> None:
    """Records are never deleted, so fewer of them than before means that some were lost."""
    require_readable(results)
    folder = results.store.folder / "report"
    if not (folder / "index.html").exists():
        return
    try:
        before = dict(json.loads((folder / _FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        before = {}
    causes = [f"{path.parent.name}/{path.name} is cut short" for path in results.store.damaged]
    causes += [
        f"it has {count} {kind}, and its report was made from {before[kind]}"
        for kind, count in results.counts().items()
        if count < before.get(kind, 0)
    ]
    if causes:
        way_out = f"The report is kept as it is. {WAY_OUT} To report on the rest, delete {folder}."
        raise Incomplete(results, causes, way_out)


def note_coverage(results: Results) -> None:
    write_atomically(results.store.folder / "report" / _FILE, json.dumps(results.counts()).encode())
