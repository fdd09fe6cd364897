"""What a launch takes over from a stored sweep that it resumes by name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clmodels.errors import InputError
from clmodels.methods import split_method
from clmodels.options import list_items, options_of
from clmodels.own_code import find_elsewhere
from clmodels.protocol import is_own
from sweep.keys.arguments import read_arguments
from sweep.keys.settings import LaunchSettings
from sweep.results.gaps import load_readable
from sweep.results.trials import Results
from sweep.store.folder import Store, find_store, group_members, sweep_names
from sweep.store.records import LaunchRecord, StudyRecord

#: These say what one launch does, and not what the sweep is.
ONCE = ("redo", "dry_run", "verbose", "accept_edits")
NOT_KEPT = (*ONCE, "methods", "add", "resume", "confirm_trials", "name", "out")


@dataclass(frozen=True)
class Earlier:
    results: Results
    #: Its last launch's keys, with paths that lead somewhere on this machine.
    keys: dict[str, Any]
    #: Where the user's code is, by the `FILE.py` or `MODULE` that is not found from here.
    stand_ins: dict[str, Path]
    notes: list[str]


def sweeps_to_resume(arguments: dict[str, Any]) -> list[Store]:
    """Nothing where the command stands on its own keys."""
    options = options_of(LaunchSettings)
    given = {
        key: options[key].parse(arguments.get(key, options[key].default))
        for key in ("resume", "name", "out")
    }
    name, out = given["name"], Path(given["out"])
    if arguments.get("add") and given["resume"] is False:
        raise InputError("add extends a stored sweep, so it can't be used with resume=false.")
    by_itself = name and not arguments.get("seq") and given["resume"] is None
    if not (given["resume"] or arguments.get("add") or by_itself):
        return []
    if name and name not in sweep_names(out) and (members := group_members(out, name)):
        return members
    try:
        names = [name] if not name or name in sweep_names(out) else list_items(name)
        return [find_store(out, each) for each in names]
    except InputError as error:
        raise InputError(f"{error} To start a new sweep, seq is required.") from None


def recall(store: Store, given: dict[str, Any]) -> Earlier:
    results = load_readable(store)
    if not results.launches:
        raise InputError(f"{store.folder} has no launch to repeat. Give its whole command.")
    launch, notes = results.launches[-1], list[str]()
    keys = {key: value for key, value in _keys_of(launch).items() if key not in NOT_KEPT}
    seqs = {name: sequence_file(store, launch, name, notes) for name in launch.sequences}
    keys["seq"] = seqs[results.header.sequence]
    if "confirm_on" in keys:
        keys["confirm_on"] = [seqs[name] for name in launch.confirm_on]
    if "seq" in given:
        notes.clear()
    if launch.data:
        keys["data"] = data_folder(launch) or "auto"
    return Earlier(results, keys, _stand_ins(results, notes), notes)


def last_launch_of(results: Results, study: StudyRecord) -> LaunchRecord:
    return next(launch for launch in reversed(results.launches) if study.id in launch.budgets)


def last_method_of(results: Results, study: StudyRecord) -> str:
    """The user's file may have moved since the study's record was written."""
    return last_launch_of(results, study).methods.get(study.id, study.method)


def _keys_of(launch: LaunchRecord) -> dict[str, Any]:
    try:
        return launch.keys or read_arguments(launch.arguments)
    except InputError as error:
        raise InputError(
            f"This sweep is from an earlier release, which did not store its config file. {error}"
        ) from None


def sequence_file(store: Store, launch: LaunchRecord, name: str, notes: list[str]) -> str:
    seq, copy = launch.sequences[name], launch.sequence_files.get(name)
    if copy is None:
        return seq
    if found := _found(seq, launch):
        return str(found)
    notes.append(
        f"{seq} is not here, so the sweep's copy is used: {store.folder / copy}. If it names "
        "images of your own, copy it to its place beside them, and add seq=FILE resume=true."
    )
    return str(store.folder / copy)


def data_folder(launch: LaunchRecord) -> str | None:
    """None stands for the usual one, where the launch's is not on this machine."""
    found = launch.data and _found(launch.data, launch)
    return str(found) if found else None


def _stand_ins(results: Results, notes: list[str]) -> dict[str, Path]:
    used = {results.header.protocol.network: results.launches[-1]}
    for study in results.studies:
        launch = last_launch_of(results, study)
        used |= dict.fromkeys(split_method(last_method_of(results, study), launch.code), launch)
    stand_ins = {}
    for reference, launch in used.items():
        source = reference.rpartition(":")[0].strip()
        is_file = source.endswith(".py")
        if not is_own(reference) or (not is_file and find_elsewhere(source.partition(".")[0])):
            continue
        if is_file and (found := _found(source, launch)):
            stand_ins[source] = found
        elif (copy := launch.code.get(reference)) and source not in stand_ins:
            stand_ins[source] = results.store.folder / copy.place
            notes.append(f"{source} is not here, so the sweep's copy runs: {stand_ins[source]}.")
    return stand_ins


def _found(path: str, launch: LaunchRecord) -> Path | None:
    """From this folder, or else from the one that the launch ran in."""
    places = Path(path), Path(launch.working_folder, path)
    return next((place for place in places if place.exists()), None)
