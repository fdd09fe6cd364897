"""Whether two sets of results are alike, and their union if so."""

import dataclasses
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from clmodels import revisions
from clmodels.errors import InputError
from clmodels.protocol import Protocol, is_own
from clmodels.speed.acceleration import Precision
from sweep.store.folder import Store
from sweep.store.records import Header, Record, RunRecord, SequenceRecord, StudyRecord

_PREFIX = "revision of the "


class Unlike(InputError):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.cause = cause


def merge(source: Store, target: Store) -> int:
    """Copy into `target` what only `source` has, and return how many records that was."""
    header, records = source.header(), list(Store(source.folder).read_new())
    present: list[Record] = []
    if target.exists():
        present = list(Store(target.folder).read_new())
        refuse_unlike(target.name, target.header(), present, header, records, merging=True)
    target.create(header)
    known = {(record.folder, record.id) for record in present}
    missing = [record for record in records if (record.folder, record.id) not in known]
    for record in missing:
        target.write(record)
    return len(missing)


def refuse_unlike(
    name: str,
    header: Header,
    stored: Iterable[Record],
    new_header: Header,
    new: Iterable[Record],
    *,
    merging: bool = False,
    redone: Iterable[str] = (),
) -> None:
    """Raise `Unlike`, naming what differs, if `new` can't stand beside `stored`.

    Unless two copies are `merging`, the new results are those that this version would train.
    """
    stored, new = list(stored), list(new)
    sequences = {item.name: item for item in stored if isinstance(item, SequenceRecord)}
    studies = {(s.first_label, s.generation): s for s in stored if isinstance(s, StudyRecord)}
    whole = _differences(_keys(header), _keys(new_header))
    whole += changed_revisions(
        (item for item in stored if isinstance(item, RunRecord)),
        [item.code for item in new if isinstance(item, RunRecord) and item.outcome]
        if merging
        else [current_revisions(new_header.protocol, new_header.precision)],
    )
    by_method: dict[str, list[str]] = {}
    for record in new:
        if isinstance(record, SequenceRecord) and (old := sequences.get(record.name)):
            parts = _unequal_keys(old.fingerprint, record.fingerprint)
            whole += [f"the data of {record.name} differ ({', '.join(parts)})"] if parts else []
            if record.name != header.sequence:  # whose protocol is the header's
                changed = _differences(_fields(old.protocol), _fields(record.protocol))
                whole += [f"for {record.name}, {cause}" for cause in changed]
        elif isinstance(record, StudyRecord):
            study = studies.get((record.first_label, record.generation))
            if study and study.id != record.id:
                by_method[record.label] = _study_differences(study, record)
    if whole or by_method:
        causes = whole + [f"{label}: {', '.join(found)}" for label, found in by_method.items()]
        redo = "" if whole else way_to_redo([*sorted(redone), *by_method])
        raise Unlike(
            f"The sweep {name!r} already has results that cannot be mixed with the new ones: "
            f"{'; '.join(causes)}.",
            f"Give another name={redo}.",
        )


def way_to_redo(labels: Sequence[str]) -> str:
    key = shlex.quote(",".join(dict.fromkeys(labels)))
    return f", or redo={key} to start again from the beginning"


def _study_differences(old: StudyRecord, new: StudyRecord) -> list[str]:
    if old.code.keys() != new.code.keys() and old.method != new.method:
        return [f"its method was {old.method} and is now {new.method}"]
    edited = [f"{part} has changed" for part in _unequal_keys(old.code, new.code)]
    return _differences(old.pins, new.pins) or edited


def _keys(header: Header) -> dict[str, Any]:
    return {
        "seq": header.sequence,
        **_fields(header.protocol),
        "objectives": ",".join(header.objectives),
        "seeds": f"auto ({header.seeds})" if header.estimates else header.seeds,
        "seed": header.seed,
        "tune_tasks": header.tune_tasks,
        "precision": header.precision,
        "the hash of the network's code": header.network_code,
    }


def _fields(protocol: Protocol) -> dict[str, Any]:
    fields = dataclasses.asdict(protocol)
    model = fields.pop("pretrained") or {}
    # Where a user's file lies is no part of a result, and its hash is compared.
    network = os.path.expanduser(protocol.network)  # noqa: PTH111
    fields["network"] = network.rpartition(":")[2] if is_own(network) else network
    named = {
        "protocol": fields.pop("name"),
        "the hash of the pretrained weights": model.get("hash"),
        "the readout of the pretrained features": model.get("readout"),
    }
    return named | {f"protocol.{key}": fields[key] for key in fields}


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    keys = _unequal_keys(old, new)
    if "protocol" in keys:  # its fields would bury the cause
        keys = [key for key in keys if not key.startswith("protocol.")]
    return [
        f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}" for key in keys
    ]


def _unequal_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [key for key in {**old, **new} if old.get(key, ...) != new.get(key, ...)]


def current_revisions(protocol: Protocol, precision: Precision) -> dict[str, str]:
    """As a run's `code` holds them."""
    numbers = revisions.of_protocol(protocol) | revisions.of_precision(precision)
    return {_PREFIX + part: str(n) for part, n in numbers.items()}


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
