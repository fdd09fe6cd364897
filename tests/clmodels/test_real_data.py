"""On real images each family does its job against vanilla, at quick's default strengths.

The images are halved in size to save time. Figures are means over two seeds.
"""

from functools import cache
from statistics import fmean

import pytest

from clmodels import FirstTasks, Probes, Run, get_protocol, metrics
from clmodels.data import load_sequence
from clmodels.methods import make_method

PROTOCOL = get_protocol("quick").replace(
    image_size=16, train_images=30, validation_images=40, learning_rate=1e-3, steps=60
)
SEEDS = (0, 1)


@pytest.fixture(scope="module")
def measure(real_data):
    first_tasks = FirstTasks()

    @cache
    def prepared(sequence):
        found = load_sequence(sequence, real_data)
        negatives = ["fashion_mnist"] if sequence == "k-2" else []
        return found.prepare(PROTOCOL, SEEDS, unlabelled=negatives).first(2 + len(negatives))

    @cache
    def measure(sequence, name, norm_stats="shared"):
        options = {"open-set.source": "fashion_mnist"} if "open-set" in name else {}
        method, runs = make_method(name, options, PROTOCOL), []
        for seed in SEEDS:
            images, source = prepared(sequence), method.unlabelled_source
            outcome = Run(
                images.tasks(seed), method, PROTOCOL, seed=seed, norm_stats=norm_stats,
                probes=Probes(drift=True), first_tasks=first_tasks,
                unlabelled=images.unlabelled(source, seed) if source else None,
            ).finish()  # fmt: skip
            scores = outcome.scores["validation"]
            figures = metrics.figures(
                scores.accuracy, scores.single_head[-1], [100] * len(scores.accuracy)
            )
            runs.append(figures | {"drift": outcome.drift.per_task[0]})
        found = {key: fmean(run[key] for run in runs) for key in runs[0]}
        print("\nFOUND", sequence, name, norm_stats, {k[:8]: round(v, 2) for k, v in found.items()})
        return found

    return measure


@pytest.mark.parametrize(
    "name", ["ewc", "rwalk", "si", "mas", "activations-average", "class-separation", "lwf"]
)
def test_penalties_forget_less_and_still_learn(measure, name):
    own, vanilla = (measure("k-m-f", each, "per-task") for each in (name, "vanilla"))
    assert own["forgetting"] < vanilla["forgetting"] / 2
    assert own["intransigence"] < vanilla["intransigence"] + 25


def test_l2_buys_less_forgetting_with_intransigence(measure):
    own, vanilla = (measure("k-m-f", each, "per-task") for each in ("l2", "vanilla"))
    assert own["forgetting"] < vanilla["forgetting"] / 4
    assert own["intransigence"] > vanilla["intransigence"] + 10


def test_what_l2_still_forgets_is_batch_norm_drift(measure):
    shared, per_task = (measure("c10-k", "l2", each) for each in ("shared", "per-task"))
    assert per_task["forgetting"] < shared["forgetting"] - 5


@pytest.mark.parametrize("name", ["replay", "der"])
def test_a_memory_helps_between_unlike_tasks(measure, name):
    assert measure("c10-k", name)["forgetting"] < measure("c10-k", "vanilla")["forgetting"] - 3


@pytest.mark.parametrize("name", ["aux-us", "aux-s", "pre-us", "pre-s-v1", "pre-s-v2"])
def test_durable_representations_drift_less(measure, name):
    own, vanilla = (measure("k-m-f", each, "per-task") for each in (name, "vanilla"))
    assert own["drift"] < vanilla["drift"]


def test_open_set_lessens_confusion(measure):
    own, plain = measure("k-2", "open-set+ewc"), measure("k-2", "ewc")
    assert own["confusion"] < plain["confusion"] - 3
