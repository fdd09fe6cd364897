"""Which output each class gets in the domain scenario."""

from dataclasses import asdict

import pytest
import torch

from clmodels import InputError, Network, load_model, train
from clmodels.data import load_sequence
from clmodels.data.domains import domain_outputs
from tests.clmodels.data.samples import TINY, noise, samples, sequence_of, write_folder

DOMAIN = TINY.replace(scenario="domain")
BY_SESSION = "source: sites\nlevels: session/class\nsessions_per_task: 1\n"
BY_SOURCE = "tasks: [{source: sites/0}, {source: sites/1}, {source: sites/2}]\n"


@pytest.mark.parametrize(
    ("labels", "outputs"),
    [
        ([(0, 1), (2, 3), (4, 5)], [[0, 1], [0, 1], [0, 1]]),
        ([(0, 1), (2, 3), (0, 1), (3, 2)], [[0, 1], [0, 1], [0, 1], [1, 0]]),
        ([(0, 1, 2), (2, 0, 1)], [[0, 1, 2], [2, 0, 1]]),
        ([(0, 1, 2), (0, 2)], [[0, 1, 2], [0, 2]]),
        ([(0, 1), (0, 2, 1)], [[0, 1], [0, 2, 1]]),
        ([(0, 1, 2), (0, 1, 3)], [[0, 1, 2], [0, 1, 3]]),
        ([(0, 1), (2, 3), (0, 3)], [[0, 1], [2, 3], [0, 3]]),
        ([(7, 5), (5,)], [[0, 1], [1]]),
    ],
)
def test_classes_share_an_output_only_if_they_are_cut_into_equal_groups(labels, outputs):
    assert domain_outputs(labels) == outputs


def test_a_model_of_the_first_format_keeps_its_outputs(tmp_path):
    """There the class d took the output of b, which the second task lacks."""
    protocol = DOMAIN.replace(network="mlp", mlp=4)
    network = Network(protocol, 0, labels=[(0, 1, 2), (2, 1, 0)])
    network.heads.begin(1)
    network.heads[0].bias.detach()[1] = 100
    content = {"clmodels_format": 1, "protocol": asdict(protocol), "seed": 0, "rule": None}
    content |= {"labels": [[0, 1, 2], [2, 3, 0]], "classes": [[*"abc"], [*"cda"]]}
    torch.save(content | {"own_affine": False, "network": network.checkpoint()}, tmp_path / "m.pt")
    model = load_model(tmp_path / "m.pt")
    assert [model.predict([noise()], task) for task in (0, 1, None)] == [["b"], ["d"], ["b/d"]]


def write_sites(folder, sites):
    for number, classes in enumerate(sites):
        write_folder(folder / "sites" / str(number), samples(number, classes))


def outputs_by_name(sequence):
    prepared = sequence.prepare(DOMAIN, [0])
    assert prepared.labels() == sequence.labels("domain")
    assert not any("shared_labels" in note for note in prepared.notes)
    outputs = domain_outputs(prepared.labels())
    return [
        dict(zip(task.classes, own, strict=True))
        for task, own in zip(prepared.tasks(0), outputs, strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        BY_SESSION,
        BY_SESSION + "classes: [d, c, b, a]",
        BY_SESSION + "labels: [w, x, y, z]",
        BY_SOURCE,
        BY_SOURCE + "shared_labels: true",
    ],
)
@pytest.mark.parametrize(
    "sites",
    [("abcd", "acd", "abcd"), ("bcd", "abcd", "ad"), ("abc", "abd", "bcd"), ("b", "abcd", "c")],
)
def test_a_class_has_one_output_whichever_domain_lacks_it(tmp_path, text, sites):
    write_sites(tmp_path, sites)
    found = outputs_by_name(sequence_of(tmp_path, text))
    assert [set(own) for own in found] == [set(own) for own in sites]
    pairs = {pair for own in found for pair in own.items()}
    assert sorted(output for _, output in pairs) == [0, 1, 2, 3]


@pytest.mark.parametrize(("denial", "second"), [("", {"b": 1, "a": 0}), ("no", {"b": 0, "a": 1})])
def test_domains_are_matched_by_name_unless_the_file_denies_it(tmp_path, denial, second):
    write_sites(tmp_path, ["ab", "ab"])
    text = "tasks: [{source: sites/0}, {source: sites/1, classes: [b, a]}]\n"
    sequence = sequence_of(tmp_path, text + (denial and f"shared_labels: {denial}"))
    assert outputs_by_name(sequence) == [{"a": 0, "b": 1}, second]
    # The released version matched them by place, so only with the denial may its sweeps go on.
    assert (sequence.fingerprint(DOMAIN) == sequence.fingerprint(TINY)) == bool(denial)


def test_a_model_has_one_name_for_a_class_that_domains_spell_differently(tmp_path):
    write_sites(tmp_path, ["Ab", "abc", "Bc"])
    protocol = DOMAIN.replace(network="mlp", mlp=32, steps=60, learning_rate=0.003)
    sequence = sequence_of(tmp_path, BY_SOURCE)
    with pytest.warns(UserWarning, match="no test split"):
        model = train(sequence, "cumulative", protocol=protocol, reference=False).model
    model.save(tmp_path / "model.pt")
    task = sequence.prepare(protocol, [0]).tasks(0)[1]
    names = load_model(tmp_path / "model.pt").predict(list(task.train.pixels))
    assert names == ["Abc"[target] for target in task.train.targets]


def test_a_split_sequence_keeps_its_outputs_and_its_fingerprint():
    sequence = load_sequence("digits-2")
    assert domain_outputs(sequence.labels("domain")) == [[0, 1]] * 5
    assert sequence.fingerprint(DOMAIN) == sequence.fingerprint(TINY)


@pytest.mark.parametrize(
    ("sites", "scenario"), [(("ab", "c", "ab"), "domain"), (("ab", "a", "ab"), "task")]
)
def test_a_lone_class_needs_others_to_be_told_from(tmp_path, sites, scenario):
    write_sites(tmp_path, sites)
    with pytest.raises(InputError, match="A task needs at least 2 classes"):
        sequence_of(tmp_path, BY_SESSION).prepare(TINY.replace(scenario=scenario), [0])
