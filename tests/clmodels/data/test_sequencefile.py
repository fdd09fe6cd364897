import pytest

from clmodels import InputError
from clmodels.data import load_sequence
from clmodels.data.sequencefile import sequence_name
from tests.clmodels.data.samples import (
    BOTH,
    TINY,
    content,
    samples,
    sequence_of,
    write,
    write_folder,
    write_split_folders,
)


def tasks_of(folder, text, seed=0):
    return sequence_of(folder, text).prepare(TINY, [seed]).tasks(seed)


@pytest.mark.parametrize(
    "text",
    [
        "source: pets\ntasks: [[ant, bee], [cat, dog]]",
        "source: pets\ntasks: [[0, 1], [2, 3]]",
        "tasks:\n- {source: pets, classes: 'ant, bee'}\n- {source: ./pets/, classes: [CAT, Dog]}",
        "Source: pets\nClasses-Per-Task: 2.0\nCLASS_ORDER: Fixed",
        "source: {train: pets/train, test: pets/test}\nclasses_per_task: 2",
        "source: .\\pets\nclasses_per_task: 2",
        "source: ~/pets\nclasses_per_task: 2",
        "source: pets\nclasses_per_task: 2\nname:\nclasses:\nclass_order:\ntask_count:",
    ],
)
def test_ways_to_write_one_sequence(pets, clean, monkeypatch, text):
    monkeypatch.setenv("HOME", str(pets.parent))
    assert content(sequence_of(pets.parent, text).prepare(TINY, [0], BOTH)) == clean


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_in_a_folder_with_spaces(tmp_path, clean, monkeypatch, encoding):
    write_split_folders(tmp_path / "my data/my pets")
    text = "source: ..\\my data\\my pets\r\nclasses_per_task: 2\r\n"
    write(tmp_path / "my work/My Pets.YML", text.encode(encoding))
    monkeypatch.setenv("HOME", str(tmp_path))
    sequence = load_sequence("~/my work/My Pets.YML")
    assert sequence.name == "My-Pets"
    assert content(sequence.prepare(TINY, [0], BOTH)) == clean


def test_class_names_that_yaml_would_take_for_other_things(tmp_path):
    write_folder(tmp_path / "pets", samples(classes=["no", "01", "1", "2024-01-01", "null"]))
    tasks = tasks_of(tmp_path, "source: pets\ntasks: [[no, 01], [2024-01-01, 1, null]]")
    assert [task.classes for task in tasks] == [("no", "01"), ("2024-01-01", "1", "null")]


def test_an_index_is_refused_where_it_could_be_a_name(tmp_path):
    write_folder(tmp_path / "pets", samples(classes=["1", "2", "3"]))
    with pytest.raises(InputError, match=r"no class '0'.*named 1, 2, 3"):
        tasks_of(tmp_path, "source: pets\ntasks: [[0, 1]]")


def test_the_seed_may_draw_the_class_order(tmp_path):
    text = "source: digits\nclasses_per_task: 2\nclass_order: seed"
    orders = [[c for task in tasks_of(tmp_path, text, s) for c in task.classes] for s in (0, 1, 0)]
    assert orders[0] == orders[2] != orders[1]
    assert sorted(orders[0]) == sorted(orders[1]) == list("0123456789")


@pytest.mark.parametrize(
    ("keys", "sizes"),
    [
        ("classes_per_task: 3", [3, 3, 4]),
        ("classes_per_task: 4", [4, 4, 2]),
        ("classes_per_task: 3\ntask_count: 3", [3, 3, 3]),
    ],
)
def test_classes_that_do_not_divide(tmp_path, keys, sizes):
    prepared = sequence_of(tmp_path, f"source: digits\n{keys}").prepare(TINY, [0])
    assert [len(row.classes) for row in prepared.summary()] == sizes
    assert any("can't be divided evenly" in note for note in prepared.notes) == (sum(sizes) == 10)


@pytest.mark.parametrize(
    ("keys", "second", "labels"),
    [
        ("", "source: pets, classes: [bee, cat]", (1, 2)),
        ("", "source: drawn, classes: [bee, cat]", (2, 3)),
        ("shared_labels: no", "source: drawn, classes: [bee, cat]", (2, 3)),
        ("shared_labels: yes", "source: drawn, classes: [bee, cat]", (1, 2)),
        ("", "source: drawn, classes: [cat, emmet], labels: [cat, ant]", (2, 0)),
    ],
)
def test_a_class_that_recurs_keeps_its_label(pets, keys, second, labels):
    write_split_folders(pets.parent / "drawn", classes=["Bee", "cat", "emmet"], count=11)
    text = f"{keys}\ntasks:\n- {{source: pets, classes: [ant, bee]}}\n- {{{second}}}"
    prepared = sequence_of(pets.parent, text).prepare(TINY, [0])
    assert [task.labels for task in prepared.tasks(0)] == [(0, 1), labels]
    asks = any("shared_labels" in note for note in prepared.notes)
    assert asks == (not keys and labels == (2, 3))


def test_the_file_sets_the_images_size_and_number(tmp_path):
    keys = "image_size: 12\nchannels: 1\ntrain_images: all\ntest_images: 1e1"
    sequence = sequence_of(tmp_path, f"source: Digits\nclasses_per_task: 5\n{keys}")
    fields = {"image_size": 12, "channels": 1, "train_images": None, "test_images": 10}
    assert sequence.protocol_fields == fields
    task = sequence.prepare(TINY.replace(**fields), [0], ["test"]).tasks(0)[0]
    assert task.splits["test"].pixels.shape == (50, 12, 12, 1)


def test_an_own_folder_goes_before_the_built_in_set_of_its_name(tmp_path):
    write_split_folders(tmp_path / "digits")
    prepared = sequence_of(tmp_path, "source: digits\nclasses_per_task: 2").prepare(TINY, [0])
    assert prepared.summary()[0].classes == ("ant", "bee")
    assert "not the built-in set" in prepared.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs `tasks` or `classes_per_task`"),
        ("- a\n- b", "must contain `key: value` pairs"),
        ("classes_per_task: 2", "needs a `source`"),
        ("source: pets\nclases_per_task: 2", "Did you mean 'classes_per_task'"),
        ("source: pets\nSOURCE: pets", "`source` is given twice"),
        ("source: pets\nsource: pets", "repeats line 1"),
        ("source: pest\nclasses_per_task: 2", "does not exist.*Did you mean 'pets'"),
        ("source: cifra10\nclasses_per_task: 2", "Did you mean 'cifar10'"),
        (f"source: {'x' * 300}\nclasses_per_task: 2", "does not exist"),
        ("source: {train: pets/train}\nclasses_per_task: 2", "both `train` and `test`"),
        ("source: pets\nclasses_per_task: 0", "at least 1"),
        ("source: pets\nclasses_per_task:", "needs `tasks` or `classes_per_task`"),
        ("source: pets\nclasses_per_task: 5", "more than the 4 classes"),
        ("source: pets\nclasses_per_task: 2\ntask_count: 3", "more than the 2 tasks"),
        ("source: pets\nclasses_per_task: 2\nchannels: 2", "1 or 3"),
        ("source: pets\nclasses_per_task: 2\nname: ../up", "looks like a path"),
        ("source: pets\ntasks: 2", "use `task_count`"),
        ("source: pets\ntasks: [[ant, bee], {clases: [a]}]", "entry 2 of `tasks`: Unknown key"),
        ("source: pets\ntasks: [[ant, bees]]", "no class 'bees'. Did you mean 'bee'"),
        ("source: pets\ntasks: [[0, 4]]", "from 0 to 3"),
        ("source: pets\ntasks: [[ant, 0]]", "'ant' is listed twice"),
        ("source: pets\ntasks: [{classes: [0, 1], labels: [a]}]", "each of the 2 classes"),
        ("source: pets\nshared_labels: no\ntasks: [{labels: [a, b]}]", "Remove one"),
    ],
    ids=lambda value: value[-30:],
)
def test_refusals_name_the_file_and_the_cause(pets, text, message):
    with pytest.raises(InputError, match=f"seq.yaml.*{message}"):
        sequence_of(pets.parent, text)


@pytest.mark.parametrize("name", ["émeus: 2", "e\u0301meus: 2"])
def test_a_name_becomes_fit_for_a_folder(tmp_path, name):
    text = f"name: '{name}'\nsource: digits\nclasses_per_task: 2"
    assert sequence_name(write(tmp_path / "a.yaml", text)) == "émeus-2"


def test_a_folder_given_as_seq_is_shown_the_simplest_file(pets):
    with pytest.raises(InputError, match="source: FOLDER"):
        sequence_name(pets)
