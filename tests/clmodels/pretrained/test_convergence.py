"""Under protocol=pretrained a head gets as far as logistic regression, on any number of images."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from clmodels import Reference, Run, get_protocol, load_model
from clmodels.data import Images, Task
from clmodels.protocol import Framing, Pretrained
from clmodels.testing.toy import toy_run
from tests.clmodels.helpers import method
from tests.tiny_models import tiny_protocol

#: The digits' pixels stand in for cached features, so no model is loaded.
PROTOCOL = replace(
    get_protocol("pretrained"), pretrained=Pretrained("", 64, Framing(8, 8, 2, True, True))
)
FEATURES, LABELS = load_digits(n_class=6, return_X_y=True)
UNEQUAL = 90, 60, 8, 12, 45, 20


def rows(counts):
    """Of the training images, and of the test images."""
    own = [np.flatnonzero(label == LABELS) for label in range(6)]
    train = [each[:count] for each, count in zip(own, counts, strict=True)]
    return np.concatenate(train), np.concatenate([each[-80:] for each in own])


def tasks_of(features, counts, width=2):
    def images(chosen, labels):
        chosen = chosen[np.isin(LABELS[chosen], labels)]
        return Images(features[chosen].astype(np.float32), LABELS[chosen] - labels[0])

    train, test = rows(counts)
    groups = [tuple(range(first, first + width)) for first in range(0, 6, width)]
    return [
        Task(str(own), tuple(map(str, own)), own, images(train, own), {"test": images(test, own)})
        for own in groups
    ]


@pytest.mark.parametrize(
    ("counts", "width", "scale", "shift"),
    [(UNEQUAL, 2, 1e-3, 0), (UNEQUAL, 2, 10, 5000), ([5] * 6, 1, 1 / 16, 0)],
    ids=["faint", "large and far from zero", "few-shot, one class at a time"],
)
def test_cumulative_and_the_reference_match_logistic_regression(counts, width, scale, shift):
    train, test = rows(counts)
    fitted = LogisticRegression(max_iter=1000).fit(FEATURES[train], LABELS[train])
    expected = 100 * fitted.score(FEATURES[test], LABELS[test])
    tasks = tasks_of(FEATURES * scale + shift, counts, width)
    run = Run(tasks, method("cumulative"), PROTOCOL, seed=0).finish()
    reference = Reference(tasks, PROTOCOL, seed=0).finish()
    assert np.mean(run.scores["test"].accuracy[-1]) > expected - 3
    assert np.mean(reference.scores["test"].single_head[-1]) > expected - 3


def test_few_images_get_more_epochs_unless_the_length_is_given_or_a_step_is_dear():
    tasks = tasks_of(FEATURES, UNEQUAL)
    for fields, steps in [
        ({}, [500, 500, 500]),
        ({"epochs": 1}, [2, 1, 1]),
        ({"epochs": 10}, [20, 10, 10]),
        ({"epochs": 1, "min_steps": 5}, [6, 5, 5]),
        ({"epochs": None, "steps": 7}, [7, 7, 7]),
    ]:
        protocol = PROTOCOL.replace(**fields)
        assert Run(tasks, method("vanilla"), protocol, seed=0).finish().steps == steps
        assert [protocol.count_steps(len(task.train)) for task in tasks] == steps
    assert PROTOCOL.count_steps(12_800) == 1000
    for fields in {"tune": "lora"}, {"tune": "all"}, {"augment": "crop"}:
        assert PROTOCOL.replace(**fields).count_steps(100) == 10
    prompted = toy_run(method("l2p"), tiny_protocol(epochs=1, min_steps=300, batch_size=128))
    assert prompted.finish().steps == [1, 1, 1]


def test_a_method_without_steps_gets_the_models_own_features():
    tasks = tasks_of(FEATURES, UNEQUAL)
    runs = [
        Run(tasks, method("ridge"), PROTOCOL.replace(standardise=each), seed=0)
        for each in (True, False)
    ]
    for run in runs:
        run.finish()
    assert torch.equal(*(run.method.solution for run in runs))


def test_a_first_task_of_one_image_is_learned():
    tasks = tasks_of(FEATURES, [1] * 6, width=1)[:2]
    accuracy = Run(tasks, method("cumulative"), PROTOCOL, seed=0).finish().scores["test"].accuracy
    assert min(accuracy[1]) > 80


def test_a_saved_model_standardises_as_it_did_in_training(tmp_path):
    run = toy_run(method("vanilla"), tiny_protocol())
    run.finish()
    run.model().save(tmp_path / "model.pt")
    images = torch.rand(3, 3, 8, 8)
    assert run.network.standardiser.scale != 1
    assert torch.equal(load_model(tmp_path / "model.pt").network(images), run.network(images))
