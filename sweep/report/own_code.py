"""What the launches recorded against the user's own code, as far as it touches today's results."""

import re
from collections.abc import Iterable

from clmodels.protocol import is_own
from sweep.results.trials import Results
from sweep.store.records import StudyRecord


def own_code_warnings(results: Results) -> list[str]:
    current, found = {study.id for study in results.studies}, []
    for launch in results.launches:
        studies = [results.all_studies[key] for key in launch.budgets if key in results.all_studies]
        own = [study for study in studies if is_own(study.method)]
        kept = [study for study in own if study.id in current]
        # A line is not stored with its study, but it names the method.
        redone = _names(own) - _names(kept)
        found += [
            f"A check before the launch found a fault, which may spoil the results: {fault}"
            for fault in launch.faults
            if kept and (_names_any(fault, _names(kept)) or not _names_any(fault, redone))
        ]
        found += [
            f"Some results come from before an edit, and some from after it: {edit}. "
            "The edit was accepted with accept_edits=true."
            for edit in launch.accepted_edits
            if not _names_any(edit.partition(" has changed")[0], redone)
        ]
    return list(dict.fromkeys(found))


def _names(studies: Iterable[StudyRecord]) -> set[str]:
    return {name for study in studies for name in study.code}


def _names_any(line: str, names: set[str]) -> bool:
    return any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", line) for name in names)
