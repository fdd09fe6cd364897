"""The Python API and the example, on real handwritten digits."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import clmodels
from clmodels.data import sequence_from_datasets
from clmodels.methods import find_parts
from clmodels.protocol import PROTOCOLS
from tests.clmodels.helpers import method

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "own_method.py"
SMALL = clmodels.get_protocol("quick").replace(image_size=8, channels=1, steps=30)


def test_three_lines():
    result = clmodels.train("digits-2", "ewc", {"ewc.strength": "1e3"}, protocol=SMALL)
    assert [len(row) for row in result.accuracy] == [1, 2, 3, 4, 5]
    assert min(row[-1] for row in result.accuracy) > 80
    assert -10 < result.intransigence < 15
    assert result.confusion == pytest.approx(result.final_accuracy - result.single_head_accuracy)
    assert result.network(torch.zeros(3, 1, 8, 8), task=1).shape == (3, 2)

    again = clmodels.train("digits-2", method("ewc", strength=1e3), protocol=SMALL, reference=False)
    assert (again.accuracy, again.intransigence) == (result.accuracy, None)


def test_forgetting_is_measured_on_a_users_own_data():
    """The second task has the first's kinds of image, with the brightness meaning the opposite."""
    random = np.random.default_rng(0)

    def dataset(levels):
        labels = np.arange(120) % 2
        return [
            (random.integers(40, size=(8, 8), dtype=np.uint8) + levels[at], at) for at in labels
        ]

    sequence = sequence_from_datasets([dataset([0, 40]), dataset([200, 160])], shared_labels=False)
    protocol = SMALL.replace(train_images=30, learning_rate=1e-2)
    with pytest.warns(UserWarning, match="has no test split"):
        result = clmodels.train(sequence, protocol=protocol, split="test", reference=False)
    assert result.forgetting == result.accuracy[0][0] - result.accuracy[1][0] > 30


def test_a_sequence_file_sets_the_images(tmp_path):
    file = tmp_path / "two.yaml"
    file.write_text("source: digits\nclasses_per_task: 10\nimage_size: 8\nchannels: 1\n")
    result = clmodels.train(file, reference=False)
    assert result.network.core.conv1.conv.in_channels == 1
    assert result.forgetting is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"method": type(method("ewc"))}, "is not a method"),
        ({"method": method("ewc"), "options": {"ewc.strength": 1}}, "used with a method's name"),
        ({"protocol": "quik"}, "Did you mean 'quick'"),
        ({"seed": -1}, "0 or larger"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(clmodels.InputError, match=message):
        clmodels.train("digits-2", **arguments)


@pytest.fixture
def small_quick(monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "quick", SMALL.replace(steps=10))


@pytest.mark.usefixtures("small_quick")
def test_the_code_in_the_manual_runs(tmp_path, monkeypatch):
    manual = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")
    file = tmp_path / "manual.py"
    file.write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)))
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(file))
    assert names["run"].done == len(names["result"].accuracy) == 5
    assert names["small_backbone"](SMALL)(torch.zeros(2, 1, 8, 8)).shape == (2, 64)


@pytest.mark.usefixtures("small_quick")
def test_the_example_runs_and_keeps_the_contract(capsys):
    assert len(EXAMPLE.read_text().splitlines()) < 40
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert capsys.readouterr().out.startswith("Result(forgetting=")
    _, example = find_parts(f"ewc+{EXAMPLE}:FeatureDistillation")
    assert (example.name, list(example.search_space)) == ("feature-distillation", ["strength"])


def test_a_reference_at_chance_gives_no_intransigence():
    protocol = clmodels.get_protocol("quick").replace(steps=5, learning_rate=1e-12, image_size=8)
    with pytest.warns(UserWarning, match=r"no better than a guess.*protocol\.reference_steps"):
        result = clmodels.train("digits-2", protocol=protocol)
    assert result.intransigence is None
    assert result.learning_accuracy == pytest.approx(sum(row[-1] for row in result.accuracy) / 5)
