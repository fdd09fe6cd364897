"""What the report says of two methods, and how many more seeds it asks for."""

import shlex

import numpy as np
import pytest
from scipy import stats

from sweep.report.commands import more_seeds
from sweep.report.findings import Findings
from sweep.report.ranking import rankings
from sweep.report.verdicts import verdicts_of
from sweep.results.stats import holm, seeds_needed
from tests.commands import TINY
from tests.sweep.formula import Formula
from tests.sweep.in_process import launch

#: What each method forgets beyond the formula's, on the six confirmation seeds.
EXTRA = {
    "vanilla": [0, 0, 0, 0, 0, 0],
    "ewc": [-10, -11, -9, -10, -11, -9],
    "l2": [10, 11, 9, 10, 11, 9],
    "lwf": [0.5, -0.5, 0.5, -0.5, 0.5, -0.5],
    "si": [-8, 2, -9, 1, -3, -1],
}


class Scripted(Formula):
    def luck(self, spec):
        return EXTRA[spec.method][(spec.seed - 1000) % 6] if spec.method else 0


@pytest.fixture
def keys(tmp_path):
    pins = (f"{method}.strength=0" for method in EXTRA if method != "vanilla")
    return *TINY, f"out={tmp_path}", f"methods={','.join(EXTRA)}", "seeds=0", *pins


def verdicts(sweep):
    found = verdicts_of(rankings(Findings(sweep.results))[0])
    return {(verdict.method, verdict.against): verdict for verdict in found}


def test_each_method_is_compared_with_vanilla_and_with_the_leader(keys):
    found = verdicts(launch(*keys, "confirm=6", trainer=Scripted))
    words = {pair: verdict.words for pair, verdict in found.items()}
    assert words.pop(("si", "vanilla")).startswith("needs about ")
    assert words.pop(("si", "ewc")).startswith("needs about ")
    assert words == {
        ("ewc", "vanilla"): "better",
        ("l2", "vanilla"): "worse",
        ("lwf", "vanilla"): "within 2 points",
        ("lwf", "ewc"): "worse",
        ("l2", "ewc"): "worse",
    }
    assert found["l2", "vanilla"].difference.mean == pytest.approx(-10 * 4 / 5)


def test_the_printed_command_adds_the_seeds_that_decide(keys):
    sweep = launch(*keys, "confirm=6", trainer=Scripted)
    ((purpose, command),) = more_seeds(Findings(sweep.results))
    assert purpose.endswith("si against ewc")
    enlarged = launch(*shlex.split(command)[3:], trainer=Scripted)
    assert verdicts(enlarged)["si", "ewc"].words == "worse"


def test_too_few_seeds_give_no_verdict(keys):
    found = verdicts(launch(*keys, "confirm=3", trainer=Scripted))
    assert {verdict.words for verdict in found.values()} == {"needs at least 2 more seeds"}


@pytest.mark.parametrize(("gap", "spread", "level"), [(4, 5, 0.05), (7, 7, 0.005), (1, 3, 0.01)])
def test_the_seeds_that_are_asked_for_have_the_promised_power(gap, spread, level):
    count = seeds_needed(gap, spread, level, None)
    samples = np.random.default_rng(0).normal(gap, spread, (4000, count))
    assert 0.77 < np.mean(stats.ttest_1samp(samples, 0, axis=1).pvalue < level) < 0.86


def test_weighted_tests_keep_their_level_together():
    p_values = np.random.default_rng(0).random((4000, 10)).tolist()
    rejected = np.array([holm(row, [9] + [1] * 9) for row in p_values]) < 0.05
    assert rejected.any(axis=1).mean() == pytest.approx(0.05, abs=0.01)
    assert rejected[:, 0].mean() == pytest.approx(0.025, abs=0.007)
