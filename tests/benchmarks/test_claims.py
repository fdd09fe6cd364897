"""The figures of docs/results.md, and the rule by which a claim gets its verdict."""

import pandas as pd
import pytest

from benchmarks.beyond import table_of
from benchmarks.claims import Part
from benchmarks.stored import Sweep
from tests.sweep.in_process import launch


@pytest.mark.parametrize(
    ("bounds", "verdict"),
    [
        ({"over": 2.5}, "holds"),
        ({"over": 2.6}, "can't tell"),
        ({"over": 7.5}, "does not"),
        ({"under": 7.5}, "holds"),
        ({"under": 2.6}, "can't tell"),
        ({"under": 2.5}, "does not"),
        ({"over": -5, "under": 5}, "can't tell"),
        ({}, ""),
    ],
)
def test_the_whole_interval_must_lie_on_one_side(bounds, verdict):
    assert Part("", pd.Series([4.0, 5.0, 6.0]), **bounds).verdict == verdict  # 5 ± 2.48


def test_a_gap_uses_only_the_seeds_that_both_have(tmp_path):
    keys = ["seq=digits-2", "seeds=0", f"out={tmp_path}", "name=toy"]
    launch(*keys, "methods=vanilla", "confirm=3")
    launch(*keys, "methods=ewc", "confirm=1")
    gap = Sweep(tmp_path / "toy").gap("forgetting", "ewc", "vanilla", ["digits-2"])
    assert gap.index.tolist() == [1000]
    assert Part("", gap, under=0).verdict == "can't tell"


def test_a_table_has_every_confirmation_and_pairs_its_differences(tmp_path):
    keys = ["seq=digits-2", "seeds=0", "confirm=3", f"out={tmp_path}", "name=toy"]
    launch(*keys, "methods=vanilla,ewc")
    vanilla, ewc = table_of(Sweep(tmp_path / "toy"), "digits-2", "vanilla", "ewc").rows
    assert ewc["final_accuracy"].margin > 2  # the seeds differ, and alike for both methods
    assert ewc["unlearned"].margin == pytest.approx(0, abs=1e-9)
    assert ewc["unlearned"].mean > 0
    gain = vanilla["final_accuracy"].mean - ewc["final_accuracy"].mean
    assert vanilla["gain"].mean == pytest.approx(gain)
