"""How replay's own updates meet the other methods of a combination."""

import torch
import torch.nn.functional as F

from clmodels.methods.shared.anchored import normalised
from clmodels.tensors.images import to_images
from clmodels.testing import TOY
from clmodels.testing.toy import toy_run
from tests.clmodels.helpers import method, spy


def second_task(name, protocol=TOY, **options):
    """The run after two tasks, its state after one, and the second's updates in order."""
    updates = []

    def noting(kind):
        return lambda _lesson, gradient, change: updates.append((kind, gradient, change.clone()))

    watcher = spy(after_update=noting("step"), after_extra_update=noting("rehearsal"))
    run = toy_run(method(name, **options) + watcher, protocol)
    tasks = iter(run)
    next(tasks)
    first = run.state_dict()["method"][0]
    updates.clear()
    next(tasks)
    return run, first, updates


def test_si_counts_the_rehearsals():
    run, first, updates = second_task("si+replay")
    assert [kind for kind, _, _ in updates] == ["step", "rehearsal"] * TOY.steps
    moved = run.network.weights.vector - first["anchor"]
    torch.testing.assert_close(sum(change for _, _, change in updates), moved)
    credit = sum(-gradient * change for _, gradient, change in updates)
    expected = first["importance"] + credit.relu() / (moved.square() + 1e-3)
    torch.testing.assert_close(run.method.parts[0].importance, expected, rtol=1e-3, atol=1e-5)


def test_rwalk_counts_the_rehearsals_in_its_score_but_not_in_its_fisher():
    run, first, updates = second_task("rwalk+replay")
    fisher, path = first["fisher"], 0
    for kind, gradient, change in updates:
        if kind == "step":
            fisher = 0.9 * gradient.square() + 0.1 * fisher
        path = path - gradient * change / (fisher * change.square() / 2 + 1e-8)
    expected = normalised(fisher) + normalised(first["score"] + path.relu())
    torch.testing.assert_close(run.method.parts[0].importance, expected, rtol=1e-3, atol=1e-5)


def test_a_rehearsal_descends_the_memorys_loss_without_the_penalty():
    """Lines 17 and 18 of Algorithm 2."""
    expected, found, penalties = [], [], []

    def after_update(lesson, _gradient, _change):
        if lesson.task == 1:
            ewc, replay, _ = run.method.parts
            index = torch.zeros(2, dtype=torch.long)  # the memory's one image, twice
            features = lesson.network.features(to_images(replay.pixels[index]))
            loss = F.cross_entropy(lesson.network.head(0)(features), replay.targets[index])
            expected.append(-1e-2 * lesson.gradients(loss)[0])
            penalties.append(1e-2 * ewc.adjust_gradient(lesson, torch.zeros_like(lesson.weights)))

    watcher = spy(
        after_update=after_update,
        after_extra_update=lambda _lesson, _gradient, change: found.append(change.clone()),
    )
    protocol = TOY.replace(optimizer="sgd", momentum=0, learning_rate=1e-2, steps=3)
    run = toy_run(method("ewc+replay", strength=1e3) + watcher, protocol)
    tasks = iter(run)
    next(tasks), next(tasks)
    assert len(found) == 3
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)
    assert min(penalty.abs().max() for penalty in penalties) > 1e-4
