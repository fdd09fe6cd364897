"""What must hold of a logged sweep, by MLflow's own client."""

from pathlib import Path

import pytest
from mlflow.entities import Dataset, DatasetInput

from sweep.results.trials import Results
from sweep.tracking.backend import Backend
from tests.sweep.report.factory import Factory

NOTE, PARENT = "mlflow.note.content", "mlflow.parentRunId"
_TAGS = {"reviewed": "yes", "split": "my own word", "mlflow.runColor": "#ab12cd"}


def small(folder, **options):
    return Factory(folder, **{"labels": ("ewc",), "tasks": 2} | options)


def client_of(store):
    return Backend(store.folder.parent).connect()


def all_runs(store, experiment=None):
    client = client_of(store)
    found = client.get_experiment_by_name(experiment or store.name)
    return client.search_runs([found.experiment_id]) if found else []


def runs_of(store, experiment=None):
    """The experiment's runs of methods and trials, by name where that is unique."""
    runs = [run for run in all_runs(store, experiment) if "sweep.study" in run.data.tags]
    by_name = {run.info.run_name: run for run in runs}
    assert len(by_name) == len(runs)
    return by_name


def result_of(store):
    """The run with the sweep's answer and the report's picture."""
    (run,) = (run for run in all_runs(store) if run.data.tags.get("sweep.key") == "summary")
    return run


def artifacts(store, run):
    return Backend(store.folder.parent).artifact_folder(run.info.artifact_uri)


def series(store, run, name):
    history = client_of(store).get_metric_history(run.info.run_id, name)
    return sorted((metric.step, metric.value) for metric in history)


def assert_logged(store):
    """Each finished trial once, under its method, with its figures; and nothing running."""
    results, runs = Results.load(store), runs_of(store).values()
    parents = {
        run.info.run_id: run.data.tags["method"] for run in runs if "trial" not in run.data.tags
    }
    assert sorted(parents.values()) == sorted(study.label for study in results.studies)
    found = sorted(
        (
            parents[tags["mlflow.parentRunId"]],
            int(tags["trial"]),
            tags["phase"],
            run.data.metrics.get("forgetting"),
        )
        for run in runs
        if "trial" in (tags := run.data.tags)
    )
    wanted = sorted(
        (
            trial.study.label,
            trial.number,
            trial.record.phase,
            trial.means.get("test", trial.means.get("validation", {})).get("forgetting"),
        )
        for trial in results.trials()
        if trial.state != "pending"
    )
    assert [row[:3] for row in found] == [row[:3] for row in wanted]
    assert [row[3] for row in found] == pytest.approx([row[3] for row in wanted], abs=1e-4)
    assert "RUNNING" not in {run.info.status for run in runs}


def confirmation_of(store):
    (run,) = (run for run in runs_of(store).values() if run.data.tags.get("phase") == "confirm")
    return run


def annotate(store, run, name):
    """All that a user can do to a run, which gets this name."""
    client, at = client_of(store), run.info.run_id
    client.update_run(at, name=name)
    client.set_tag(at, NOTE, f"Before {name}. {run.data.tags[NOTE]}\n\nAfter {name}.")
    for key, value in _TAGS.items():
        client.set_tag(at, key, value)
    client.log_param(at, "my param", name)
    client.log_inputs(at, [DatasetInput(Dataset("my data", "0", "local", "{}"))])
    for step in range(2):
        client.log_metric(at, "my score", step / 3, step=step)
    if folder := artifacts(store, run):
        (folder / "report").mkdir(parents=True, exist_ok=True)
        (folder / "report/mine.txt").write_text(name)
    else:
        client.log_text(at, name, "report/mine.txt")
    child = client.create_run(run.info.experiment_id, None, {PARENT: at}, f"under {name}")
    client.set_terminated(child.info.run_id)


def assert_annotated(store, name):
    """Returns the run that has all that `annotate` did."""
    (run,), (child,) = (
        [run for run in all_runs(store) if run.info.run_name == each]
        for each in (name, f"under {name}")
    )
    assert f"Before {name}." in run.data.tags[NOTE]
    assert f"After {name}." in run.data.tags[NOTE]
    assert _TAGS.items() <= run.data.tags.items()
    assert run.data.params["my param"] == name
    assert [each.dataset.name for each in run.inputs.dataset_inputs] == ["my data"]
    assert series(store, run, "my score") == [(0, 0), (1, 1 / 3)]
    if folder := artifacts(store, run):
        file = folder / "report/mine.txt"
    else:
        download = client_of(store).download_artifacts
        file = Path(download(run.info.run_id, "report/mine.txt", str(store.scratch)))
    assert file.read_text() == name
    assert child.data.tags[PARENT] == run.info.run_id
    return run
