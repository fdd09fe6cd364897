"""Keeping apart results that different revisions of the loop, a network or the reference gave."""

from collections.abc import Iterable

from clmodels import revisions
from clmodels.protocol import Protocol
from sweep.store.records import RunRecord

_PREFIX = "revision of the "


def current_revisions(protocol: Protocol) -> dict[str, str]:
    """As a run's `code` holds them."""
    return {_PREFIX + part: str(n) for part, n in revisions.of_protocol(protocol).items()}


def changed_revisions(runs: Iterable[RunRecord], others: Iterable[dict[str, str]]) -> list[str]:
    """How the revisions of these runs' results differ from `others`, each a run's `code`."""
    old = _distinct(run.code for run in runs if run.outcome)
    causes = {
        f"the {key} was {before.get(key, '1')} and is now {now.get(key, '1')}"
        for now in _distinct(others)
        for before in old
        for key in before.keys() | now.keys()
        if before.get(key, "1") != now.get(key, "1")  # a run that names none had the first
    }
    return sorted(causes)


def _distinct(codes: Iterable[dict[str, str]]) -> list[dict[str, str]]:
    found = {frozenset(item for item in c.items() if item[0].startswith(_PREFIX)) for c in codes}
    return [dict(items) for items in found]
