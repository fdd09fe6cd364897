"""Each method's loss and schedule against a slow, obvious computation in float64."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from clmodels import Batch, Lesson, Network
from clmodels.methods.shared import clusters
from clmodels.methods.shared.decoder import Decoder, NormalisedDecoder, _Doubling
from clmodels.methods.shared.dissimilarity import dissimilarity
from clmodels.testing import TOY
from clmodels.testing.toy import toy_run
from tests.clmodels.helpers import lesson_of, method, spy, trained

INDEX = torch.tensor([17, 0, 3, 12, 3])


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def batch_of(lesson, extra=0):
    features, dense = noise(5, 8), [noise(5, 16), noise(5, 8)]
    seen = INDEX, lesson.images(INDEX), lesson.targets[INDEX], features, lesson.head(features)
    return Batch(0, *seen, dense, noise(extra, 8) if extra else None)


def numbers(tensor):
    return tensor.detach().double().numpy()


def apply(linear, inputs):
    return inputs @ numbers(linear.weight).T + numbers(linear.bias)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def cross_entropy(rows, targets):
    return np.mean([-np.log(softmax(row)[at]) for row, at in zip(rows, targets, strict=True)])


def evaluated(lesson, images):
    return numbers(deepcopy(lesson.network.core).double().eval()(images.double()))


@pytest.mark.parametrize("kind", ["per-head", "joint"])
def test_lwf(kind):
    lesson = lesson_of(task=2)  # the old heads have two and three classes
    lwf, batch = method("lwf", strength=0.7, temperature=3, softmax=kind), batch_of(lesson)
    lwf.before_task(lesson)

    def softened(features):  # Eqs. 5.4 and 5.5
        heads = [apply(lesson.network.head(task), features) for task in (0, 1)]
        roots = [
            softmax(z) ** (1 / 3) for z in (heads if kind == "per-head" else [np.hstack(heads)])
        ]
        return np.hstack([root / root.sum(1, keepdims=True) for root in roots])

    then, now = softened(evaluated(lesson, batch.images)), softened(numbers(batch.features))
    expected = -0.7 * (then * np.log(now)).sum() / 5
    assert lwf.extra_loss(lesson, batch).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("temperature", [0.01, 2, 1000])
def test_lwf_loss_is_never_negative(temperature):
    lesson, lwf = lesson_of(task=2), method("lwf", temperature=temperature)
    lwf.before_task(lesson)
    for features in (lesson.features()[INDEX], 1e3 * noise(5, 8), torch.zeros(5, 8)):
        assert 0 <= lwf.extra_loss(lesson, replace(batch_of(lesson), features=features)) < 1e7


def test_hidden_supervision():
    lesson, chosen = lesson_of(), method("class-separation", hidden_strength=0.3)
    batch = batch_of(lesson)
    chosen.before_task(lesson)
    weight, bias = map(numbers, chosen.parameters())
    hidden = numbers(batch.dense[0])
    expected = cross_entropy(np.maximum(hidden, 0.1 * hidden) @ weight.T + bias, batch.targets)
    assert chosen.extra_loss(lesson, batch).item() == pytest.approx(0.3 * expected, rel=1e-5)


def test_hidden_supervision_can_be_switched_off():
    off, on = (
        trained(method("class-separation", strength=0, supervision=s)) for s in (False, True)
    )
    plain = trained("vanilla").network.weights.vector
    assert torch.equal(off.network.weights.vector, plain)
    assert not torch.equal(on.network.weights.vector, plain)


@pytest.mark.parametrize("changes", [{}, {"image_size": 10, "channels": 1}, {"network": "mlp"}])
@pytest.mark.parametrize("design", ["plain", "batch-norm"])
def test_reconstruction(changes, design):
    protocol = TOY.replace(**changes)
    lesson, aux = lesson_of(protocol), method("aux-us", strength=20, design=design)
    aux.start(lesson.network, protocol)
    images, features = lesson.images(INDEX), noise(5, lesson.network.width)
    size, x = protocol.image_size, numbers(images)
    guess = sigmoid(numbers(deepcopy(aux.decoder).double()(features.double())))[..., :size, :size]
    expected = -np.mean(x * np.log(guess) + (1 - x) * np.log(1 - guess))
    batch = Batch(0, INDEX, images, None, features, None, [])
    assert aux.extra_loss(lesson, batch).item() == pytest.approx(20 * expected, rel=1e-5)


def test_the_authors_decoder_normalises_its_logits():
    logits = NormalisedDecoder(Network(TOY, seed=0), TOY)(100 * noise(5, 8))
    assert logits.shape == (5, 3, 8, 8)
    variance, mean = torch.var_mean(logits, dim=(0, 2, 3), correction=0)
    assert [*mean.tolist(), *variance.tolist()] == pytest.approx([0, 0, 0, 1, 1, 1], abs=1e-3)


def test_the_authors_decoder_doubles_its_maps_and_then_convolves_them():
    doubling, maps = _Doubling(3), noise(2, 3, 4, 5)
    doubled = torch.nn.functional.interpolate(maps, scale_factor=2)
    torch.testing.assert_close(doubling(maps), doubling.norm(doubling.conv(doubled)).relu())


def test_decoder_lays_each_patch_where_it_belongs():
    decoder, features = Decoder(Network(TOY, seed=0), TOY), noise(5, 8)
    maps = decoder.convolutions(decoder.dense(features).view(5, 2, 2, 4).permute(0, 3, 1, 2))
    kernel = decoder.patches.weight.view(2, 2, 3, 4).permute(3, 2, 0, 1)
    bias = decoder.patches.bias.view(2, 2, 3).permute(2, 0, 1).repeat(1, 4, 4)
    torch.testing.assert_close(decoder(features), F.conv_transpose2d(maps, kernel, stride=2) + bias)


def test_decoder_is_trained_and_lasts_across_tasks():
    starts, ends = [], []
    run = toy_run(
        method("aux-us")
        + spy(
            before_task=lambda _: starts.append(decoder.patches.weight.detach().clone()),
            after_task=lambda _: ends.append(decoder.patches.weight.detach().clone()),
        )
    )
    decoder = run.method.parts[0].decoder
    run.finish()
    assert not any(map(torch.equal, starts, ends))
    assert all(map(torch.equal, starts[1:], ends))


def test_aux_s_sums_eight_clusterings_and_fades():
    lesson, aux = lesson_of(task=2), method("aux-s", strength=0.9)
    batch = batch_of(lesson)
    aux.before_task(lesson)
    labels = clusters.cluster_labels(lesson.pixels)
    sizes = [len(row.unique()) for row in labels]
    assert sizes == [2, 3, 4, 5, 6, 7, 8, 10]
    weight, bias = map(numbers, aux.parameters())
    heads = np.split(numbers(batch.features) @ weight.T + bias, np.cumsum(sizes)[:-1], axis=1)
    expected = sum(map(cross_entropy, heads, labels[:, INDEX]))
    assert aux.extra_loss(lesson, batch).item() == pytest.approx(0.9 / 36 * expected, rel=1e-5)


def test_clusters_are_found_once_and_follow_the_images():
    pixels = lesson_of(task=0).pixels.clone()
    pixels[::2] //= 8  # a dark half
    labels = clusters.cluster_labels(pixels)
    assert labels[0].tolist() in ([0, 1] * 10, [1, 0] * 10)
    assert clusters.cluster_labels(pixels.clone()) is labels
    assert clusters.cluster_labels(pixels[:3]).shape == (8, 3)  # fewer images than clusters


def pretraining_loss(name, monkeypatch, epochs=12):
    lesson, calls = lesson_of(task=0), []
    monkeypatch.setattr(Lesson, "pretrain", lambda _, *arguments: calls.append(arguments))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for task in (0, 1):
            method(name, strength=epochs).before_task(replace(lesson, task=task))
    ((loss, parameters, length),) = calls  # before the first task alone
    assert length == epochs
    return lesson, loss, list(parameters)


@pytest.mark.parametrize("name", ["pre-s-v1", "pre-s-v2"])
def test_supervised_pretraining(name, monkeypatch):
    lesson, loss, (weight, bias) = pretraining_loss(name, monkeypatch)
    logits = numbers(lesson.network.features(lesson.images(INDEX))) @ numbers(weight).T
    heads = np.split(logits + numbers(bias), np.cumsum(clusters.CLUSTERS)[:-1], axis=1)
    each = list(map(cross_entropy, heads, clusters.cluster_labels(lesson.pixels)[:, INDEX]))
    found = [loss(epoch, INDEX).item() for epoch in range(12)]
    if name == "pre-s-v1":
        assert found == pytest.approx([sum(each)] * 12, rel=1e-5)
    else:
        assert found[::2] == found[1::2]
        assert len(set(found)) > 1
        assert all(any(value == pytest.approx(one, rel=1e-5) for one in each) for value in found)


def test_unsupervised_pretraining_learns_to_reconstruct(monkeypatch):
    lesson, loss, parameters = pretraining_loss("pre-us", monkeypatch)
    monkeypatch.undo()
    lesson.pixels //= 4
    before, head = loss(0, INDEX).item(), lesson.head.weight.clone()
    lesson.pretrain(loss, parameters, 40)
    assert loss(0, INDEX).item() < 0.4 < before  # the mean pixel alone scores 0.38
    assert torch.equal(lesson.head.weight, head)


@pytest.mark.parametrize("extra", [0, 4])
def test_open_set(extra):
    lesson = lesson_of()
    batch = batch_of(lesson, extra)
    own = sigmoid(numbers(batch.logits))
    others = sigmoid(apply(lesson.head, numbers(batch.extra_features))) if extra else []
    expected = 0
    for unit in range(3):
        terms = [
            -10 * np.log(row[unit]) if target == unit else -np.log(1 - row[unit])
            for row, target in zip(own, batch.targets, strict=True)
        ]
        expected += np.mean(terms + [-0.5 * np.log(1 - row[unit]) for row in others])
    found = method("open-set", strength=0.5).task_loss(lesson, batch)
    assert found.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("share", "images"), [(0.5, 12), (0.25, 4), (0.75, 36)])
def test_unlabelled_share_of_a_batch(share, images):
    run, sizes = toy_run(method("open-set", unlabelled_share=share)), set()
    run.network.core.register_forward_hook(lambda _core, inputs, _out: sizes.add(len(inputs[0])))
    run.finish()
    assert sizes == {12 + images}


@pytest.mark.parametrize(
    ("batch", "strength", "expected"),
    [(12, 1, {(3, 9), (4, 8)}), (2, 1, {(1, 1)}), (12, 0, {(12, 0)})],
)
def test_pooled_images_share_the_protocols_batch(batch, strength, expected, monkeypatch):
    """The toy tasks have 20 or 30 images, beside 50 unlabelled ones."""
    seen = set()

    def note(_method, _lesson, batch):
        extra = batch.extra_features
        seen.add((len(batch.targets), 0 if extra is None else len(extra)))

    pooled = method("open-set+ewc", unlabelled_share=None, strength=strength)
    monkeypatch.setattr(type(pooled.parts[0]), "task_loss", note)
    toy_run(pooled, TOY.replace(batch_size=batch)).finish()
    assert seen == expected


def with_memory(name, **options):
    """A method that remembers two images of task 0 and three of task 1, as task 2 begins."""
    chosen, lesson = method(name, budget=10, **options), lesson_of(task=2)
    for task in (0, 1):
        chosen.after_task(lesson_of(task=task))
    chosen.before_task(lesson)
    return chosen, lesson


def place_in(memory, images):
    held = memory.pixels.permute(0, 3, 1, 2) / 255
    return [int((held - image).abs().sum((1, 2, 3)).argmin()) for image in images]


def test_dark_experience_replay():
    der, lesson = with_memory("der", strength=0.4, label_weight=2)
    images, batch = der.extra_images(lesson, 0), batch_of(lesson, extra=5)
    places = place_in(der, images)
    heads = [lesson.network.head(task) for task in der.tasks[places]]
    then = list(map(apply, heads, evaluated(lesson, images)))
    now = list(map(apply, heads, numbers(batch.extra_features)))
    dark = np.mean((np.concatenate(now) - np.concatenate(then)) ** 2)
    expected = 0.4 * (dark + 2 * cross_entropy(now, der.targets[places]))
    assert der.extra_loss(lesson, batch).item() == pytest.approx(expected, rel=1e-5)


def test_rehearsal_loss(monkeypatch):
    (replay, lesson), losses = with_memory("replay", strength=0.4), []
    monkeypatch.setattr(lesson, "update_core", losses.append)
    replay.after_step(lesson, 0)
    core = deepcopy(lesson.network.core).double().train()
    features = numbers(core(replay.pixels.permute(0, 3, 1, 2).double() / 255))
    rows = map(apply, map(lesson.network.head, replay.tasks), features)
    expected = 0.4 * cross_entropy(rows, replay.targets)
    assert [loss.item() for loss in losses] == pytest.approx([expected], rel=1e-4)


def rehearsals(replay, protocol=TOY):
    """(task, step, images) of each pass through the core beside the loop's own."""
    passes, found = [], []

    def after_step(lesson, step):
        found.extend((lesson.task, step, size) for size in passes[1:])
        passes.clear()

    run = toy_run(replay + spy(after_step=after_step), protocol)
    run.network.core.register_forward_hook(
        lambda core, inputs, _out: passes.append(len(inputs[0])) if core.training else None
    )
    run.finish()
    return found


def test_replay_keeps_its_interval_and_steps():
    found = rehearsals(method("replay", budget=10, interval=3, steps=2))
    assert found == [(t, s, size) for t, size in ((1, 2), (2, 5)) for s in (2, 2, 5, 5)]


def test_replay_does_not_slow_down_as_its_memory_grows():
    found = rehearsals(method("replay", budget=100))
    assert found == [(task, step, TOY.batch_size) for task in (1, 2) for step in range(TOY.steps)]


@pytest.mark.parametrize(
    ("unlike", "steps"), [(1, range(20)), (0.25, range(3, 20, 4)), (0, [9, 19])]
)
def test_adaptive_replay_follows_the_dissimilarity(unlike, steps, monkeypatch):
    monkeypatch.setattr("clmodels.methods.replay.dissimilarity", lambda *_: unlike)
    found = rehearsals(method("replay", adaptive=True), TOY.replace(steps=20))
    assert [step for task, step, _ in found if task == 1] == list(steps)


def test_dissimilarity_is_the_share_of_outliers():
    pixels = lesson_of().pixels
    assert dissimilarity(pixels[:4], pixels) == 0
    assert dissimilarity(torch.cat([pixels[:3], pixels[3:4] // 8]), pixels) == 0.25


def test_memory_is_even_over_classes_and_counted_in_bytes():
    run = trained(method("replay", budget=20))
    memory = run.method
    held = sorted(zip(memory.tasks.tolist(), memory.targets.tolist(), strict=True))
    assert held == sorted(2 * [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2), (2, 0), (2, 1)])
    for pixels, task, target in zip(memory.pixels, memory.tasks, memory.targets, strict=True):
        train = run.tasks[task].train
        assert train.targets[(train.pixels == pixels.numpy()).all((1, 2, 3))] == [int(target)]
    assert run.outcome().stored_bytes == 14 * (8 * 8 * 3 + 8 + 8)
