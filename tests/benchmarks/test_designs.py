"""The truth table, and the sweeps that are replayed on it."""

import re

import pandas as pd
import pytest

from benchmarks import designs, slots, truth, variance, whole_job
from benchmarks.truth_table import MEASURES, TruthTable
from sweep.report.findings import Findings
from tests.commands import TINY

pytestmark = pytest.mark.slow

KEYS = [*TINY, "protocol.filters=4", "methods=vanilla,ewc"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("truth") / "truth.csv"
    job = truth.plan_job(KEYS)
    truth.append(path, [truth.COLUMNS, *truth.train_seed(job, truth.FIRST_SEED)])
    truth.main([str(path), "--seeds", "2", *KEYS])
    return path


def test_a_table_goes_on_where_it_stopped(path):
    assert pd.read_csv(path).groupby("seed").size().tolist() == [2 * (1 + truth.RUNGS)] * 2


def test_a_replayed_run_on_a_rung_has_the_figures_of_a_real_one(path):
    rows = pd.read_csv(path).query("method == 'ewc' and split == 'validation'")
    played = designs.replay(designs.plan_job([*KEYS, "confirm=0"]), TruthTable(path), seed=1)
    rungs = Findings(played.results).methods[1].rungs
    assert len(rungs) == 5
    for rung in rungs:
        real = rows[rows.strength == rung.record.setting["ewc.strength"]][list(MEASURES)]
        for figures in rung.samples["validation"].values():
            assert (real - [figures[name] for name in MEASURES]).abs().max(axis=1).min() < 0.01


def test_no_choice_is_wrong_where_all_settings_are_equal(path):
    job, name = designs.plan_job([*KEYS, "trials=5"]), "chosen setting below the best, points"
    assert designs.judge(job, TruthTable(path, all_equal=True), 2, 0)[name] == 0
    weak = designs.plan_job([*KEYS, "trials=1"])
    assert designs.judge(weak, TruthTable(path), 2, 0)[name] > 0


def test_each_source_of_variance_changes_the_result(capsys):
    fields = [word.removeprefix("protocol.") for word in KEYS if word.startswith("protocol.")]
    variance.main(["digits-2", "--seeds", "3", "--set", *fields])
    spreads = re.findall(r"standard deviation (\S+)", capsys.readouterr().out)
    assert len(spreads) == 5
    assert min(map(float, spreads)) > 0


def test_more_slots_end_a_sweep_sooner_down_to_its_stages(capsys):
    slots.main(["4", "500", "trials=12", "confirm=5", "--replays", "1"])
    few, many = map(float, re.findall(r"slots: (\S+) run lengths", capsys.readouterr().out))
    assert few > 30
    assert 3 < many < 4 * 1.45 * 1.1


def test_the_peers_search_gets_nearer_to_the_best_with_more_seeds():
    table = TruthTable(slots.TABLE)
    one, ten = (
        sum([*whole_job.regrets(table, "ewc", n, r)][-1] for r in range(5)) for n in (1, 10)
    )
    assert 0 <= ten < one
