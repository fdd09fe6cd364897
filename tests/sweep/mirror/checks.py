"""What must hold of a mirror, by MLflow's own client."""

import pytest

from sweep.mirror.backend import Backend
from sweep.results.trials import Results
from tests.sweep.report.factory import Factory


def small(folder, **options):
    return Factory(folder, **{"labels": ("ewc",), "tasks": 2} | options)


def client_of(store):
    return Backend(store.folder.parent).connect()


def runs_of(store):
    """The experiment's runs, by name where that is unique."""
    client = client_of(store)
    experiment = client.get_experiment_by_name(store.name)
    runs = client.search_runs([experiment.experiment_id]) if experiment else []
    by_name = {run.info.run_name: run for run in runs}
    assert len(by_name) == len(runs)
    return by_name


def series(store, run, name):
    history = client_of(store).get_metric_history(run.info.run_id, name)
    return sorted((metric.step, metric.value) for metric in history)


def assert_mirrored(store):
    """Each finished trial once, under its method, with its figures; and nothing running."""
    results, runs = Results.load(store), runs_of(store).values()
    parents = {run.info.run_id: run.info.run_name for run in runs if "trial" not in run.data.tags}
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
    assert [row[3] for row in found] == pytest.approx([row[3] for row in wanted])
    assert "RUNNING" not in {run.info.status for run in runs}
