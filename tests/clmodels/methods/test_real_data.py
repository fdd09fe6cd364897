"""On real images each family does its job against vanilla, on a few tasks of half-size images."""

from functools import cache
from statistics import fmean

import pytest
import torch

from clmodels import FirstTasks, Probes, Run, Setting, get_protocol, metrics
from clmodels.data import load_sequence
from clmodels.methods import make_method
from clmodels.methods.rwalk import RWalk
from clmodels.tensors.images import to_images

pytestmark = pytest.mark.slow

PROTOCOL = get_protocol("quick").replace(
    image_size=16, train_images=30, validation_images=40, learning_rate=1e-3, steps=60
)


@pytest.fixture(scope="module")
def measure(real_data):
    first_tasks = FirstTasks()

    @cache
    def tasks(sequence):
        return load_sequence(sequence, real_data).prepare(PROTOCOL, [0]).first(2).tasks(0)

    @cache
    def measure(sequence, name, norm_stats="shared", drift=False, **options):
        method = make_method(name, {f"{name}.{k}": v for k, v in options.items()}, PROTOCOL)
        outcome = Run(
            tasks(sequence), method, PROTOCOL, seed=0, setting=Setting(norm_stats=norm_stats),
            probes=Probes(drift=drift), first_tasks=first_tasks,
        ).finish()  # fmt: skip
        scores = outcome.scores["validation"]
        figures = metrics.figures(scores.accuracy, scores.single_head[-1], reference=[100, 100])
        return figures | {"drift": outcome.drift.per_task[0] if drift else None}

    return measure


@pytest.mark.parametrize(
    "name", ["ewc", "rwalk", "si", "mas", "activations-average", "class-separation", "lwf"]
)
def test_penalties_forget_less_than_vanilla_and_learn_more_than_l2(measure, name):
    own, vanilla, l2 = (measure("k-m-f", each, "per-task") for each in (name, "vanilla", "l2"))
    assert own["forgetting"] < vanilla["forgetting"] - 5
    assert own["intransigence"] < l2["intransigence"]


def test_l2_buys_less_forgetting_with_intransigence(measure):
    own, vanilla = (measure("k-m-f", each, "per-task") for each in ("l2", "vanilla"))
    assert own["forgetting"] < vanilla["forgetting"] / 4
    assert own["intransigence"] > vanilla["intransigence"] + 10


def test_what_l2_still_forgets_is_batch_norm_drift(measure):
    shared, per_task = (measure("c10-k", "l2", each) for each in ("shared", "per-task"))
    assert per_task["forgetting"] < shared["forgetting"] - 5


@pytest.mark.parametrize("name", ["replay", "der"])
def test_a_memory_helps_between_unlike_tasks(measure, name):
    own, vanilla = measure("c10-k", name, budget=10), measure("c10-k", "vanilla")
    assert own["forgetting"] < vanilla["forgetting"] - 3


@pytest.mark.parametrize(("name", "strength"), [("aux-us", 100), ("aux-s", 1), ("pre-s-v2", 40)])
def test_durable_representations_drift_less(measure, name, strength):
    own = measure("k-m-f", name, "per-task", drift=True, strength=strength)
    assert own["drift"] < 0.8 * measure("k-m-f", "vanilla", "per-task", drift=True)["drift"]


def test_rwalks_distance_matters_only_below_the_default_damping(real_data):
    protocol = get_protocol("quick")
    tasks = load_sequence("c10-2", real_data).prepare(protocol, [0]).first(1).tasks(0)

    def score(**options):
        run = Run(tasks, RWalk(**options), protocol, seed=0)
        run.finish()
        return run.method.score

    scores = torch.stack([score(damping=1), score(), score(damping=1e-14)])  # 1 hides any distance
    _, default, small = scores.double().corrcoef()[0]
    assert default > 0.99
    assert small < 0.5


def test_open_set_rejects_classes_that_it_has_not_seen(real_data):
    """It learns two KMNIST classes against MNIST, and is then shown the other eight."""
    protocol = PROTOCOL.replace(steps=150)
    images = load_sequence("k-2", real_data).prepare(protocol, [0], unlabelled=["mnist"])
    tasks, negatives = images.tasks(0), images.unlabelled("mnist", 0)

    def accepted(name):
        method = make_method(name, {}, protocol)
        run = Run(tasks[:1], method, protocol, seed=0, unlabelled=negatives)
        run.finish()
        shown = [to_images(torch.tensor(task.splits["validation"].pixels)) for task in tasks]
        own, *others = (float((run.network(x).amax(1) > 0).float().mean()) for x in shown)
        return own, fmean(others)

    (own, unseen), (_, unseen_by_vanilla) = accepted("open-set"), accepted("vanilla")
    assert own > 0.8
    assert unseen < unseen_by_vanilla - 0.1
