import re

import pytest

from tests.commands import Command
from tests.tiny_models import tiny_model


@pytest.mark.slow
def test_both_ways_are_timed_and_end_alike():
    keys = "--network", tiny_model("timm-resnet"), "--seq", "digits-2", "--repeats", "1"
    printed = Command("benchmarks.pretrained", *keys).finish().stdout
    assert re.search(r"ms in a bare loop, [\d.]+ ms in ours", printed)
    assert printed.count("with the same accuracies") == 2


@pytest.mark.slow
def test_shared_work_and_batched_importances_end_alike():
    keys = "--network", tiny_model("timm-vit"), "--seq", "digits-2", "--methods", "ridge"
    printed = Command("benchmarks.repeated_work", *keys).finish().stdout
    assert "with the same scores" in printed
    assert [float(gap) < 1e-4 for gap in re.findall(r"(\S+) apart", printed)] == [True, True]
