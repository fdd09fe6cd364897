"""The rule by which a claim of the thesis gets its verdict."""

import pandas as pd
import pytest

from benchmarks.claims import Part, Sweep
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
    keys = ["seq=digits-2", "seeds=0", f"out={tmp_path}", "name=reproduce-toy"]
    launch(*keys, "methods=vanilla", "confirm=3")
    launch(*keys, "methods=ewc", "confirm=1")
    gap = Sweep(tmp_path, "toy").gap("forgetting", "ewc", "vanilla", ["digits-2"])
    assert gap.index.tolist() == [1000]
    assert Part("", gap, under=0).verdict == "can't tell"
