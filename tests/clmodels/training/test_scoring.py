"""Accuracies and probes against the trained network, read the obvious way."""

import json
from copy import deepcopy
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from clmodels import InputError, Probes, Reference, Run, Setting
from clmodels.testing import TOY
from clmodels.testing.toy import toy_run, toy_tasks
from tests.clmodels.helpers import method, trained


def as_floats(pixels):
    return torch.as_tensor(pixels).permute(0, 3, 1, 2) / 255


def percent(guesses, truth):
    return pytest.approx(100 * np.mean(np.asarray(guesses) == np.asarray(truth)))


def with_a_recurring_class():
    """Tasks of two, three and two classes. The last has the first's labels, in another order."""
    *earlier, last = toy_tasks(TOY)
    return [*earlier, replace(last, labels=(1, 0))]


@pytest.mark.parametrize("norm_stats", ["shared", "per-task", "per-task-affine"])
@pytest.mark.parametrize("tasks", [toy_tasks(TOY), with_a_recurring_class()])
def test_row_i_scores_tasks_0_to_i_after_task_i(tasks, norm_stats):
    run = Run(tasks, method("l2"), TOY, seed=0, setting=Setting(norm_stats=norm_stats))
    for done in run:
        labels = np.concatenate([task.labels for task in tasks[:done]])
        multi, single = [], []
        for number, task in enumerate(tasks[:done]):
            split = task.splits["validation"]
            images, truth = as_floats(split.pixels), np.take(task.labels, split.targets)
            multi.append(percent(run.network(images, number).argmax(1), split.targets))
            single.append(percent(labels[run.network(images).argmax(1)], truth))
        scores = run.outcome().scores["validation"]
        assert len(scores.accuracy) == done
        assert scores.accuracy[-1] == multi
        if norm_stats == "shared" or done == 3:
            assert scores.single_head[-1] == single
    assert scores.images == [64, 96, 64]


def test_shared_labels_are_not_confusion():
    first = toy_tasks(TOY)[0]

    def confusion(second):
        scores = Run([first, second], method("vanilla"), TOY.replace(steps=30), seed=0).finish()
        scores = scores.scores["validation"]
        return np.mean(scores.accuracy[-1]) - np.mean(scores.single_head[-1])

    assert abs(confusion(first)) < 5
    assert confusion(replace(first, labels=(2, 3))) > 40


def test_reference_is_scored_within_each_tasks_classes():
    tasks = with_a_recurring_class()
    reference = Reference(tasks, TOY.replace(steps=20), seed=0)
    (found,) = reference.finish().scores["validation"].accuracy
    assert reference.network.head(0).out_features == 5
    for task, accuracy in zip(tasks, found, strict=True):
        split = task.splits["validation"]
        logits = reference.network(as_floats(split.pixels))[:, list(task.labels)]
        assert accuracy == percent(logits.argmax(1), split.targets)
        assert accuracy > 70


def test_accuracy_during_a_task_is_that_of_a_run_stopped_there():
    scores = trained("vanilla", probes=Probes(every=4)).outcome().scores["validation"]
    assert [(at.task, at.step) for at in scores.during] == [
        (t, s) for t in range(3) for s in (4, 8)
    ]
    assert [at.accuracy for at in scores.during[1::2]] == scores.accuracy
    stopped = trained("vanilla", TOY.replace(steps=4)).outcome().scores["validation"]
    assert scores.during[0].accuracy == stopped.accuracy[0]
    with pytest.raises(InputError, match="at least 1"):
        Probes(every=0)


def test_of_two_splits_only_test_is_scored_during_tasks():
    tasks = [replace(t, splits=t.splits | {"test": t.train}) for t in toy_tasks(TOY)]
    scores = Run(tasks, method("vanilla"), TOY, seed=0, probes=Probes(every=3)).finish().scores
    assert (len(scores["validation"].during), len(scores["test"].during)) == (0, 6)
    assert scores["validation"] == trained("vanilla").outcome().scores["validation"]


def test_without_probes_each_accuracy_costs_one_pass():
    run, images = toy_run(method("vanilla"), TOY.replace(network="mlp")), []
    run.network.core.register_forward_hook(
        lambda _core, inputs, _out: images.append(len(inputs[0]))
    )
    outcome = run.finish()
    assert sum(images) == 3 * TOY.steps * TOY.batch_size + 3 * 64 + 2 * 96 + 64
    assert (outcome.drift, outcome.units, outcome.free_capacity) == (None, [], {})


def test_drift():
    run = toy_run(method("vanilla"), probes=Probes(drift=True))
    cores = [deepcopy(run.network.core).double() for _ in run]
    drift, probe = run.outcome().drift, run._drift

    def kl(one, other, head, pixels):
        head, images = deepcopy(head).double(), as_floats(pixels).double()
        p, q = (head(cores[at](images)).softmax(1) for at in (one, other))
        return pytest.approx((p * (p / q).log()).sum(1).mean().item(), rel=1e-3, abs=1e-7)

    union = np.concatenate([task.train.pixels for task in run.tasks])
    assert drift.one_step == [kl(at, at + 1, probe.dummy_head, union) for at in (0, 1)]
    assert drift.two_step == [drift.first_to_last] == [kl(0, 2, probe.dummy_head, union)]
    assert drift.per_task == [
        kl(at, 2, run.network.head(at), task.train.pixels) for at, task in enumerate(run.tasks)
    ]
    thetas = [torch.cat([p.detach().flatten() for p in core.parameters()]) for core in cores]
    for at, (a, b) in enumerate(zip(thetas, thetas[1:], strict=False)):  # noqa: RUF007
        assert drift.distance[at] == pytest.approx((a - b).norm().item())
        assert drift.angle[at] == pytest.approx(
            np.degrees(np.arccos((a @ b / a.norm() / b.norm()).item()))
        )


def test_units_are_pictured_and_the_outcome_is_plain_data():
    run = trained("vanilla", probes=Probes(every=4, drift=True, units=True))
    outcome, train = run.outcome(), run.tasks[2].train
    assert [(u.task, u.layer) for u in outcome.units] == [
        (task, layer) for task in (0, 2) for layer in ("dense1", "dense2")
    ]
    active = run.network.features(as_floats(train.pixels)).detach().relu().numpy()
    means = [active[train.targets == label].mean(0) for label in (0, 1)]
    last = outcome.units[-1]
    np.testing.assert_allclose(last.class_means, means, rtol=6e-3, atol=1e-6)
    np.testing.assert_allclose(last.importance["activations-average"], active.mean(0), rtol=6e-3)
    plain = asdict(outcome)
    plain["losses"] = {name: [*map(list, curve)] for name, curve in outcome.losses.items()}
    assert json.loads(json.dumps(asdict(outcome), allow_nan=False)) == plain
