"""Bringing up to date what version 0.1 wrote into MLflow. No other module knows that version.

It kept no record of which tags, parameters and files were ours. This works that out and records
it. Its runs are then replaced like any outdated run, and what the user added is carried over.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from mlflow import MlflowClient

from sweep.results.commands import train_command
from sweep.results.trials import Results
from sweep.store.folder import Store
from sweep.store.records import LaunchRecord
from sweep.tracking import naming, view
from sweep.tracking.backend import Backend
from sweep.tracking.contents import param_name
from sweep.tracking.edits import NAME, NOTE, WROTE, remembered
from sweep.tracking.experiment import KEY, LAUNCH, LoggedRun, MlflowExperiment, every_page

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


def tag_folders(backend: Backend, client: MlflowClient, store: Store, launch: LaunchRecord) -> None:
    """In our own database, only an experiment's name said which folder it shows."""
    key = naming.folder_key(backend, launch)
    for found in list(every_page(client.search_experiments)) if backend.is_own else ():
        if key in found.tags or not naming.has_runs(client, found, launch):
            continue
        began_here = found.artifact_location == backend.artifact_location(store.name)
        is_renamed = began_here and not naming.has_copy(backend, store, launch, found.name)
        place = store.name if is_renamed else found.name
        client.set_experiment_tag(found.experiment_id, key, place)


def migrate(
    backend: Backend,
    client: MlflowClient,
    experiments: Sequence[MlflowExperiment],
    runs: Sequence[LoggedRun],
    results: Results,
) -> None:
    """The runs of another sweep that still exists are left to that sweep."""
    for experiment in experiments:
        if WROTE not in experiment.tags:
            experiment.set_tags(_claimed(experiment.tags, {}, _ANY_COMMAND))
    if not (old := [run for run in runs if WROTE not in run.tags]):
        return
    launches, is_abandoned = {each.token for each in results.launches}, cache(backend.is_abandoned)
    studies = {study.id: study for study in results.studies}
    trials = {trial.record.id: trial for trial in results.trials()}
    by_name = {trial.name: trial for trial in results.trials(phase="search")}
    for run in old:
        if (launch := run.tags.get(LAUNCH, "")) not in launches and not is_abandoned(launch):
            continue
        trial, study = trials.get(run.tags[KEY]), studies.get(run.tags[KEY])
        if trial:
            values = {"method": trial.study.label, "sequence": trial.record.sequence}
            params = ["protocol", "method", *map(param_name, trial.record.setting)]
        elif study:
            values = {"method": study.label}
            params = ["protocol", "method", *map(param_name, study.pins)]
            trial = by_name.get(run.tags.get("recommended", ""))
        else:  # its result has left the sweep, so there is nothing to compare it with
            values = {key: run.tags[key] for key in ("method", "sequence") if key in run.tags}
            params = list(client.get_run(run.id).data.params)
        command = re.escape(train_command(results, trial)) if trial else _ANY_COMMAND
        files = [name for name in experiments[0].files(run) if re.fullmatch(_FILES, name)]
        experiments[0].claim(run, _claimed(run.tags, values, command), params, files)


def _claimed(found: Mapping[str, str], values: Mapping[str, str], command: str) -> dict[str, str]:
    """The tags to set: the record of those that we wrote, and the user's part of a description."""
    method, trial = (re.escape(found.get(key, "")) for key in ("method", "trial"))
    patterns = _VALUES | {key: re.escape(value) for key, value in values.items()}
    patterns[NAME] = rf"{method}(/{trial}( \S+=\S+)*( \(confirmed on .*\))?)?"
    ours = {k: v for k, v in found.items() if k in patterns and re.fullmatch(patterns[k], v)}

    note = found.get(NOTE, "")
    errors = r"(\n\n    .*(\n    .*)*){0,2}" * (found.get("state") in ("diverged", "failed"))
    for words in (rf"(\n\n)?    {command}$({errors})", *_SENTENCES):
        note = re.sub(words, "", note, count=1, flags=re.MULTILINE)
    note = re.sub(r"\A(\s*\n| (?=\S))", "", note).rstrip()  # an indented block keeps its indent
    if note:
        return {NOTE: note, WROTE: remembered(ours)}
    return {WROTE: remembered(ours | ({NOTE: found[NOTE]} if NOTE in found else {}))}
