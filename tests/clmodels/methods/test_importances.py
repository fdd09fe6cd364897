"""Each importance against a slow, obvious computation in float64."""

from copy import deepcopy
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from clmodels import Diverged, Probes
from clmodels.networks.units import class_separation
from clmodels.testing import TOY
from clmodels.testing.toy import toy_run
from tests.clmodels.helpers import lesson_of, method, spy, trained

NETWORKS = [
    "cnn",
    "mlp",
    "tests.clmodels.networks.own_networks:Plain",
    "tests.clmodels.networks.own_networks:Odd",
]


def assert_close(found, expected, rtol=1e-3):
    assert expected.abs().max() > 0
    atol = 1e-5 * float(expected.abs().max())
    torch.testing.assert_close(found.double(), expected, rtol=rtol, atol=atol)


def per_image_mean(lesson, terms):
    """The mean of Σ weight × size(gradient), from a backward pass for each image and term."""
    core, head = deepcopy(lesson.network.core).double().eval(), deepcopy(lesson.head).double()
    parameters = [parameter for parameter in core.parameters() if parameter.requires_grad]
    sums = [torch.zeros_like(parameter) for parameter in parameters]
    for image, target in zip(lesson.images().double().contiguous(), lesson.targets, strict=True):
        for weight, term, size in terms(head(core(image[None]))[0], target):
            found = torch.autograd.grad(term, parameters, retain_graph=True, materialize_grads=True)
            for total, gradient in zip(sums, found, strict=True):
                total += weight * size(gradient) / len(lesson.targets)
    return sums


def empirical_fisher(logits, target):
    return [(1, logits.softmax(0)[target].log(), torch.square)]


def exact_fisher(logits, _target):
    return [(p.item(), p.log(), torch.square) for p in logits.softmax(0)]


def output_sensitivity(logits, _target):
    return [(1, logits @ logits, torch.abs)]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    ("name", "options", "terms"),
    [
        ("ewc", {}, empirical_fisher),
        ("ewc", {"fisher": "exact"}, exact_fisher),
        ("mas", {}, output_sensitivity),
    ],
)
def test_per_image_gradients(name, options, terms, network, monkeypatch):
    monkeypatch.setattr(
        "clmodels.methods.shared.sensitivity._MOST_NUMBERS", 1000
    )  # several pieces a layer
    lesson, penalty = lesson_of(TOY.replace(network=network)), method(name, **options)
    if terms is empirical_fisher:  # grey images take a path of their own through the cnn
        lesson.pixels[:] = lesson.pixels[..., :1].clone()
    expected = per_image_mean(lesson, terms)
    for tasks in (1, 2):  # summed over tasks
        penalty.after_task(lesson)
        found = lesson.network.weights.split(penalty.importance).values()
        for own, slow in zip(found, expected, strict=True):
            atol = 1e-5 * float(slow.max())
            torch.testing.assert_close(own.double(), tasks * slow, rtol=1e-3, atol=atol)
    assert penalty.importance.max() > 0


def binary_log_likelihood(logits, answers):
    return torch.distributions.Bernoulli(logits=logits).log_prob(answers.double()).sum()


def empirical_binary_fisher(logits, target):
    return [(1, binary_log_likelihood(logits, F.one_hot(target, len(logits))), torch.square)]


def exact_binary_fisher(logits, _target):
    outcomes = torch.tensor(list(product((0, 1), repeat=len(logits))))
    terms = [binary_log_likelihood(logits, answers) for answers in outcomes]
    return [(term.exp().item(), term, torch.square) for term in terms]


@pytest.mark.parametrize(
    ("binary", "fisher", "terms"),
    [
        (True, "empirical", empirical_binary_fisher),
        (True, "exact", exact_binary_fisher),
        (False, "empirical", empirical_fisher),
    ],
)
def test_fisher_follows_the_likelihood_that_was_trained(binary, fisher, terms):
    expected = []

    def after_task(lesson):
        expected.append(lesson.network.weights.join(per_image_mean(lesson, terms)))

    both = method("ewc", fisher=fisher) + method("open-set", binary=binary)
    run = toy_run(both + spy(after_task=after_task))
    for _ in run:
        assert_close(run.method.parts[0].importance, sum(expected))


def test_importance_images_are_a_sample_of_the_task():
    lesson = lesson_of(TOY.replace(importance_images=1))
    found = method("ewc").estimate_importance(lesson)
    rows = [slice(row, row + 1) for row in range(len(lesson.pixels))]
    alone = (replace(lesson, pixels=lesson.pixels[r], targets=lesson.targets[r]) for r in rows)
    assert sum(torch.equal(found, method("ewc").estimate_importance(each)) for each in alone) == 1


def test_fisher_covers_images_beyond_the_first_chunk():
    lesson = lesson_of(TOY.replace(image_size=48))  # 14 images a chunk, of 30
    penalty = method("ewc")
    penalty.after_task(lesson)
    expected = lesson.network.weights.join(per_image_mean(lesson, empirical_fisher))
    assert_close(penalty.importance, expected, rtol=1e-2)


@pytest.mark.parametrize("name", ["l2", "ewc"])
def test_penalty_is_the_gradient_of_its_equation_with_no_half(name):
    lesson, penalty = lesson_of(), method(name, strength=30)
    gradient = torch.full_like(lesson.weights, 1e-3)
    assert penalty.adjust_gradient(lesson, gradient) is gradient  # nothing to hold on to yet

    penalty.after_task(lesson)
    anchor = lesson.weights.double()
    lesson.weights.add_(torch.linspace(-1, 1, len(anchor)))
    theta = lesson.weights.double().requires_grad_()
    omega = 1 if name == "l2" else penalty.importance.double()
    (30 * (omega * (theta - anchor) ** 2).sum()).backward()
    assert_close(penalty.adjust_gradient(lesson, gradient), theta.grad + 1e-3)
    assert (gradient == 1e-3).all()


def test_penalty_covers_batch_norm_and_no_head_with_one_anchor():
    run = trained("l2")
    core = run.network.core
    assert len(run.method.anchor) == sum(parameter.numel() for parameter in core.parameters())
    assert torch.equal(run.method.anchor, run.network.weights.vector)
    assert core.conv1.norm.weight in run.network.weights.split(run.method.anchor)


def paths(name, **options):
    """After each task: the importance, and each step's loss gradient and change, found anew."""
    steps, now = [], {}

    def task_loss(lesson, batch):
        core = lesson.network.weights
        loss = F.cross_entropy(batch.logits, batch.targets)
        gradients = torch.autograd.grad(loss, core.parameters, retain_graph=True)
        now.update(gradient=core.join(gradients).double(), before=lesson.weights.double())

    def after_step(lesson, step):
        steps.append((now["gradient"], lesson.weights.double() - now["before"]))

    run = toy_run(method(name, **options) + spy(task_loss=task_loss, after_step=after_step))
    for _ in run:
        yield run.method.parts[0].importance, steps
        steps.clear()


def test_synaptic_intelligence():
    omega = 0
    for found, steps in paths("si", strength=5, damping=0.01):
        credit = sum(-gradient * change for gradient, change in steps)
        omega = omega + credit.clamp(min=0) / (sum(change for _, change in steps) ** 2 + 0.01)
        assert_close(found, omega)


def test_rwalk_leaves_the_penalty_out_of_its_score():
    fisher, score = 0, None
    for found, steps in paths("rwalk", strength=5, damping=1e-6):
        path = 0
        for gradient, change in steps:
            fisher = 0.9 * gradient**2 + 0.1 * fisher
            path = path - gradient * change / (0.5 * fisher * change**2 + 1e-6)
        score = path.clamp(min=0) if score is None else (score + path.clamp(min=0)) / 2
        assert_close(found, fisher / fisher.max() + score / score.max())


def slow_activations(lesson, reduction):
    """Images × units for each of the cnn's five layers, clamped at 0."""
    core, found = deepcopy(lesson.network.core).double().eval(), []
    values = lesson.images().double()
    for block in (core.conv1, core.conv2, core.conv3):
        maps = block.norm(block.conv(values)).clamp(min=0).flatten(2)
        found.append(maps.norm(dim=2) if reduction == "norm" else maps.mean(2))
        values = block(values)
    hidden = core.dense1(core.flatten(values))
    return [*found, hidden.clamp(min=0), core.dense2(F.leaky_relu(hidden, 0.1)).clamp(min=0)]


def equation_3_12(activations, targets):
    one, other = activations[targets == 0], activations[targets == 1]
    return ((one.mean(0) - other.mean(0)) ** 2 / (one.var(0) + other.var(0))).nan_to_num(0)


@pytest.mark.parametrize("reduction", ["norm", "mean"])
@pytest.mark.parametrize("name", ["activations-average", "class-separation"])
def test_unit_importances(name, reduction):
    penalty, running = method(name, alpha=0.5, reduction=reduction), [0] * 5
    penalty.start(lesson_of().network, TOY)
    for task in (0, 2):
        lesson = lesson_of(task=task)
        core = lesson.network.core
        core.dense2.bias.data[3] = -100  # a dead unit
        penalty.after_task(lesson)
        found = lesson.network.weights.split(penalty.importance)
        layers = core.conv1, core.conv2, core.conv3, core.dense1, core.dense2
        for at, activations in enumerate(slow_activations(lesson, reduction)):
            new = activations.detach().mean(0)
            if name == "class-separation" and at >= 3:
                new = equation_3_12(activations.detach(), lesson.targets)
            running[at] = 0.5 * (new + running[at])
            for parameter in layers[at].parameters():
                by_unit = found[parameter].reshape(len(new), -1)
                assert_close(by_unit, (running[at] / running[at].max())[:, None].expand_as(by_unit))
        assert (found[core.dense2.weight][3] == 0).all()


def test_fisher_ratio_of_many_classes():
    random = np.random.default_rng(0)
    targets = np.repeat([0, 1, 2, 3], [5, 9, 2, 14])
    activations = random.random((30, 6)) + targets[:, None] * random.random(6)
    groups = [activations[targets == label] for label in range(4)]
    between = np.var([group.mean(0) for group in groups], axis=0, ddof=1)
    within = np.mean([group.var(0, ddof=1) for group in groups], axis=0)
    found = class_separation(torch.tensor(activations), torch.tensor(targets), 4)
    np.testing.assert_allclose(found, between / within)


def test_free_capacity_leaves_dead_units_out():
    penalty = method("activations-average")
    penalty.running = [torch.tensor([2.0, 0.1, 0.01, 1.0, 0.0])]
    penalty.alive = [torch.tensor([True, True, True, True, False])]
    assert penalty.free_capacity(0.1) == [50]
    assert penalty.free_capacity(0.01) == [25]

    run = trained("class-separation", probes=Probes(units=True))
    recorded = run.outcome().free_capacity
    assert list(recorded) == ["conv1", "conv2", "conv3", "dense1", "dense2"]
    for cut_off in (0.1, 0.01):
        last = [layer[str(cut_off)][2] for layer in recorded.values()]
        assert last == run.method.free_capacity(cut_off)


def test_an_importance_that_is_not_finite_is_a_divergence():
    lesson = lesson_of()
    lesson.head.weight.data.mul_(1e30)
    with pytest.raises(Diverged, match="importance of mas"):
        method("mas").after_task(lesson)
