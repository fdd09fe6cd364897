import re
import shutil

import pandas as pd
import pytest

import sweep.cluster
import sweep.tracking
from clmodels.errors import InputError
from sweep import export
from sweep.errors import SweepError
from sweep.report.findings import Findings
from tests.sweep.report.factory import Factory


@pytest.fixture
def out(tmp_path, monkeypatch):
    """MLflow is down throughout. tests/sweep/tracking has the real one."""

    def fail(store):
        raise SweepError("Can't write to MLflow.")

    monkeypatch.setattr(sweep.tracking, "sync", fail)
    monkeypatch.setattr(sweep.cluster.discovery, "find_cluster", lambda *_: None)
    return tmp_path / "runs"


@pytest.mark.slow
def test_an_unconfirmed_pick_is_called_so_and_can_be_confirmed(out, capsys, caplog):
    results = Factory(out / "s", labels=("vanilla", "ewc"), tasks=2).sweep(trials=7)
    confirmed = {trial.number for trial in Findings(results).methods[1].confirmations}
    limit, pick = next(
        (limit, pick)
        for limit in range(20)
        if (pick := Findings(results, limit).methods[1].pick) and pick.number not in confirmed
    )
    assert export.main([f"out={out}", f"max_forgetting={limit}"]) == 0
    printed = capsys.readouterr().out
    assert f"# {pick.name} (unconfirmed)" in printed
    assert f"confirm_trials={pick.name}" in printed
    assert str(out / "s/report/index.html") in printed
    row = pd.read_csv(out / "s/report/tables/ranking.csv").set_index("method").loc["ewc"]
    assert list(row[["trial", "split", "status"]]) == [pick.number, "validation", "unconfirmed"]
    assert f"forget at most {limit} points" in (out / "s/report/index.html").read_text()
    assert "Can't write to MLflow. The report itself is complete." in caplog.text


def test_several_sweeps_keep_their_protocols_apart_and_labelled(out):
    Factory(out / "a").sweep(trials=2)
    Factory(out / "b", protocol="thesis", labels=("vanilla", "ewc")).sweep(trials=2)
    assert export.main([f"out={out}", "name=a,b"]) == 0
    folder = out / "comparisons/a+b"
    panels = pd.read_csv(folder / "pareto.csv").groupby("panel")["method"].nunique().to_dict()
    assert panels == {"a\ntoy, quick protocol": 3, "b\ntoy, thesis protocol": 2}
    assert (folder / "pareto.svg").read_text().count('id="axes_') == 2 * 2  # sweeps and splits
    table = pd.read_csv(folder / "ranking.csv")
    assert table.groupby("protocol")["rank"].agg(list).to_dict() == {
        "quick": [1, 2, 3],
        "thesis": [1, 2],
    }
    assert (folder / "ranking.md").read_text().startswith("| Sequence | Protocol | Rank |")
    assert not (out / "a/report").exists()


def test_sweeps_of_one_sequence_and_protocol_are_told_apart_by_name(out):
    Factory(out / "a").sweep(trials=1)
    Factory(out / "b", objectives=("confusion", "final_accuracy")).sweep(trials=1, confirm=0)
    export.main([f"out={out}", "name=a,b"])
    head, *rows = (out / "comparisons/a+b/ranking.md").read_text().splitlines()
    assert head.startswith("| Sweep |")
    assert sum("| unconfirmed |" in row for row in rows) == 3


def test_a_piped_comparison_cuts_no_cell(out, capsys):
    labels = ("vanilla", "ewc-with-a-long-label")
    Factory(out / "the-main-sweep", labels=labels).sweep(trials=2)
    other = Factory(out / "other", labels=labels, objectives=("confusion", "final_accuracy"))
    other.sweep(trials=2)
    export.main([f"out={out}", "name=the-main-sweep,other"])
    printed = capsys.readouterr().out
    table = (out / "comparisons/the-main-sweep+other/ranking.md").read_text()
    figures = re.findall(r"-?[\d.]+ ± [\d.]+", table)
    assert len(figures) == 10
    assert [figure for figure in figures if figure not in printed] == []
    assert "Method" in printed


def test_a_cluster_is_pulled_first(out, tmp_path, monkeypatch):
    Factory(tmp_path / "head/s").launch()

    class Cluster:
        def pull(self, out):
            shutil.copytree(tmp_path / "head", out)

    monkeypatch.setattr(sweep.cluster.discovery, "find_cluster", lambda *_: Cluster())
    export.main([f"out={out}"])
    assert (out / "s/report/pareto.png").exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("name=firts", "Did you mean 'first'"),
        ("name=first,third-one", "Unknown sweep 'third-one'"),
        ("name=,", "is not the name of a sweep"),
        ("name=auto", "several sweeps"),
        ("max_forgetting=much", "must be a number"),
        ("max_forgeting=2", "Did you mean 'max_forgetting'"),
    ],
)
def test_bad_input_writes_nothing(out, argument, message):
    for name in ("first", "second"):
        Factory(out / name).launch()
    before = set(out.rglob("*"))
    with pytest.raises(InputError, match=message):
        export.main([f"out={out}", argument])
    assert set(out.rglob("*")) == before
