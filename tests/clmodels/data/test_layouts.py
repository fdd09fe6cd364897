"""Classes and splits that lie deeper than usual, and folders for recording sessions."""

import pytest

from clmodels import InputError
from clmodels.data import load_sequence
from clmodels.data.packing import pack_sequence
from tests.clmodels.data.samples import (
    BOTH,
    CLASSES,
    TINY,
    advised_lines,
    as_set,
    content,
    encoded,
    prepare,
    samples,
    sequence_of,
    splits_of,
    write,
    write_folder,
)

SESSIONS = ("s1", "s2", "s3", "s10")


def write_as(folder, path):
    for split in ("train", "test"):
        for at, (pixels, name) in enumerate(samples(split)):
            write(folder / path.format(split=split, name=name) / f"{at}.png", encoded(pixels))


@pytest.mark.parametrize(
    "path",
    [
        "pets/{split}/{name}",
        "pets/v2/{split}/{name}",
        "{split}/images/{name}",
        "seg_{split}/seg_{split}/{name}",
        "{split}/{name}/images",
    ],
)
def test_a_folder_that_only_wraps_another_is_passed_through(tmp_path, clean, path):
    write_as(tmp_path / "pets", path)
    prepared = prepare(tmp_path)
    assert (content(prepared), prepared.notes) == (clean, [])


def test_splits_inside_each_class_are_used_with_a_word(tmp_path, clean):
    write_as(tmp_path / "pets", "{name}/{split}")
    prepared = prepare(tmp_path)
    assert content(prepared) == clean
    assert "each class has its own folders for train and test" in prepared.notes[0]


@pytest.mark.parametrize("path", ["images/{split}/{name}", "images/{name}/{split}"])
def test_images_beside_a_folder_of_other_files_are_pointed_out(tmp_path, clean, path):
    write_as(tmp_path / "pets", path)
    write(tmp_path / "pets/annotations/boxes.xml", "")
    with pytest.raises(InputError, match="only images has images") as refusal:
        prepare(tmp_path)
    assert advised_lines(refusal.value) == ["source: pets/images"]
    assert content(prepare(tmp_path, "pets/images")) == clean


def test_domains_with_splits_of_their_own_are_offered_their_levels(tmp_path, clean):
    for domain in ("photo", "sketch"):
        write_as(tmp_path / "pets" / domain, "{split}/{name}")
    with pytest.raises(InputError, match="Can't tell which folders") as refusal:
        prepare(tmp_path)
    assert "levels: session/split/class" in advised_lines(refusal.value)
    keys = "levels: session/split/class\nsessions: [sketch]"
    assert content(prepare(tmp_path, keys=keys)) == clean


@pytest.fixture
def recorded(tmp_path):
    for session in SESSIONS:
        write_folder(tmp_path / "pets" / session, samples(session))
    return tmp_path


def images_of(*sessions):
    return as_set(pixels for session in sessions for pixels, _ in samples(session))


def by_session(folder, keys):
    sequence = sequence_of(folder, f"source: pets\nlevels: session/class\n{keys}")
    return sequence.prepare(TINY, [0], BOTH)


def test_sessions_do_not_become_classes(recorded):
    with pytest.raises(InputError, match="ant, bee, cat, dog, and the same names") as refusal:
        prepare(recorded)
    assert advised_lines(refusal.value) == ["levels: session/class", "levels: class"]


@pytest.fixture
def nested(tmp_path):
    for at, outer in enumerate(SESSIONS):
        write_folder(
            tmp_path / "pets" / outer, samples(outer, [name + "x" * at for name in CLASSES])
        )
    return tmp_path


def test_inner_folders_do_not_become_one_class_in_silence(nested):
    note = prepare(nested).notes[0]
    assert "but the folders ant, bee, cat, dog. It is read as one class, 's1'" in note
    assert advised_lines(note) == ["levels: class", "levels: session/class"]
    confirmed = prepare(nested, keys="levels: class")
    assert content(confirmed) == content(prepare(nested))
    assert not any("one class" in note for note in confirmed.notes)


def test_an_error_that_a_misread_layout_causes_comes_with_the_warning(nested):
    with pytest.raises(InputError, match="more than the 4 classes") as refusal:
        sequence_of(nested, "source: pets\nclasses_per_task: 5")
    assert "levels: session/class" in advised_lines(refusal.value)


def test_levels_names_the_folders_that_hold_the_classes(recorded):
    tasks = by_session(recorded, "classes_per_task: 2").tasks(0)
    assert [task.classes for task in tasks] == [("ant", "bee"), ("cat", "dog")]
    parts = [images.pixels for task in tasks for images in splits_of(task).values()]
    assert set().union(*map(as_set, parts)) == images_of(*SESSIONS)


def test_each_session_is_a_task_with_the_same_labels(recorded):
    tasks = by_session(recorded, "sessions_per_task: 1").tasks(0)
    assert [task.name for task in tasks] == [f"pets/{session}" for session in SESSIONS]
    for task, session in zip(tasks, SESSIONS, strict=True):
        assert (task.classes, task.labels) == (CLASSES, (0, 1, 2, 3))
        parts = [as_set(images.pixels) for images in splits_of(task).values()]
        assert (set().union(*parts), sum(map(len, parts))) == (images_of(session), 40)


def test_test_sessions_test_every_task_and_train_none(recorded):
    tasks = by_session(
        recorded, "sessions_per_task: 2\ntest_sessions: [S2]\nmix_sessions: true"
    ).tasks(0)
    learned = [as_set(t.train.pixels) | as_set(t.splits["validation"].pixels) for t in tasks]
    assert learned == [images_of("s1", "s3"), images_of("s10")]
    assert [as_set(task.splits["test"].pixels) for task in tasks] == [images_of("s2")] * 2


def test_a_column_gives_the_sessions_as_the_folders_do(recorded):
    files = [file.relative_to(recorded) for file in recorded.rglob("*.png")]
    rows = "".join(f"{file},{file.parts[2]},{file.parts[1]}\n" for file in files)
    write(recorded / "list.csv", "path,label,Day\n" + rows)
    keys = "sessions_per_task: 1\ntest_sessions: s3"
    listed = sequence_of(recorded, f"source: list.csv\ncolumns: {{session: day}}\n{keys}")
    assert content(listed.prepare(TINY, [0], BOTH)) == content(by_session(recorded, keys))
    write(recorded / "list.csv", "path,label,Session ID\n" + rows)
    unasked = sequence_of(recorded, "source: list.csv\nclasses_per_task: 2").prepare(
        TINY, [0], BOTH
    )
    assert content(unasked) == content(by_session(recorded, "classes_per_task: 2"))


@pytest.mark.parametrize(
    "keys",
    [
        "sessions_per_task: 1\ntask_count: 2",
        "sessions_per_task: 1\ntest_sessions: s3",
        "sessions: [s10, s1, s2]\nclasses_per_task: 2\nclass_order: 1993",
        "test_sessions: s1\nmix_sessions: true\n"
        "tasks:\n- {sessions: s2, classes: [ant, bee]}\n- {sessions: s3}",
    ],
)
def test_sessions_travel_to_a_cluster(recorded, keys):
    here = by_session(recorded, keys)
    seq, data = pack_sequence(recorded / "seq.yaml", None, recorded / "packed")
    there = load_sequence(recorded / "packed" / seq, recorded / "packed" / data)
    assert there.fingerprint() == load_sequence(recorded / "seq.yaml").fingerprint()
    prepared = there.prepare(TINY, [0], BOTH)
    assert (content(prepared), prepared.summary()) == (content(here), here.summary())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("levels: class\nsessions_per_task: 1", "has no sessions. Say which folders they are"),
        ("levels: session/class\nsessions: [s4]", "session 's4'. Choose from s1, s2, s3, s10"),
        ("levels: session/class\nsessions: [s1, S1]", "listed twice"),
        ("levels: session/class\ntest_sessions: [s1, s2, s3, s10]", "no session to train on"),
        ("levels: session/any/class", "no images as deep as `levels: session/any/class`"),
        ("levels: session/object", "Unknown level 'object'"),
        ("levels: session", "must have `class` once"),
        ("levels: split/class", "no images to train on.*not splits"),
    ],
)
def test_bad_keys(recorded, keys, message):
    with pytest.raises(InputError, match=message):
        prepare(recorded, keys=keys)
