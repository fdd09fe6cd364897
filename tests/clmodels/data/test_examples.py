"""The example sequences, run as their comments say."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from clmodels.data import load_sequence
from sweep.train import main
from tests.clmodels.data.samples import TINY

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_own_sequence_is_learned(capsys):
    seq = EXAMPLES / "own_sequence.yaml"
    keys = ["method=ewc", "protocol=quick", "protocol.steps=40", "reference=false", "format=json"]
    assert main([f"seq={seq}", *keys]) == 0
    printed = capsys.readouterr()
    run = json.loads(printed.out)
    assert (run["protocol"]["image_size"], run["protocol"]["train_images"]) == (16, None)
    assert [row[-1] > 75 for row in run["accuracy"]] == [True] * 5
    assert "straight" in printed.err  # the table of what was read
    tasks = load_sequence(seq).prepare(TINY, [0]).tasks(0)
    assert tasks[-1].labels == (tasks[0].labels[2], 9)


def test_the_image_folders_share_their_labels(tmp_path, capsys):
    example = shutil.copytree(EXAMPLES / "image_folders", tmp_path / "example")
    runpy.run_path(str(example / "make_images.py"))
    seq = example / "sequence.yaml"
    keys = ["method=lwf", "protocol=quick", "protocol.steps=2", "reference=false", "format=json"]
    assert main([f"seq={seq}", *keys]) == 0
    run = json.loads(capsys.readouterr().out)
    assert (run["seq"], len(run["accuracy"])) == ("paper-and-blackboard", 4)
    tasks = load_sequence(seq).prepare(TINY, [0]).tasks(0)
    assert [task.labels for task in tasks] == [(0, 1), (2, 3)] * 2
    assert tasks[0].train.pixels.mean() == pytest.approx(255 - tasks[2].train.pixels.mean(), abs=9)
