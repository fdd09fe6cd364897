"""A bundle gives the same sequence on a machine that has none of its files."""

import shutil

import numpy as np
import pytest

from clmodels.data import load_sequence
from clmodels.data.packing import pack_sequence
from tests.clmodels.data.official_files import write_official
from tests.clmodels.data.samples import (
    BOTH,
    CLASSES,
    TINY,
    arrays,
    content,
    encoded,
    noise,
    samples,
    write,
    write_folder,
    write_parquet,
    write_split_folders,
)

FILES = {
    "folders": "source: pets\ntasks: [[dog, ant], [ant, cat]]\ntrain_images: 3\ntest_images: all",
    "held out": "source: flat\nclasses_per_task: 2\nclass_order: seed\ntask_count: 1",
    "parquet": "source: a.parquet\nclasses_per_task: 3",
    "npz": "source: a.npz\nclasses_per_task: 2",
    "two formats": "source: {train: a.npz, test: pets/test}\nclasses_per_task: 2",
    "domains": "tasks:\n- {source: pets, classes: [ant, bee]}\n- {source: digits, name: written, "
    "classes: [3, 4], labels: [bee, wasp]}\n- {source: kmnist, classes_per_task: 5}",
}


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    write_split_folders(home / "pets")
    write_folder(home / "flat", samples("flat", ["no", "01", "a, b"]))
    write_parquet(home / "a.parquet", samples("parquet"))
    images, labels = arrays(samples("npz"))
    np.savez(home / "a.npz", images=images / 255, labels=labels, classes=CLASSES)
    write_official("kmnist", home / "data", monkeypatch)
    for at in range(5):
        write(home / f"loose/{at}.png", encoded(noise("loose", at)))
    return home


def all_about(sequence, source):
    prepared = sequence.prepare(TINY.replace(**sequence.protocol_fields), [1], BOTH, [source])
    return (
        (sequence.name, sequence.task_names, sequence.protocol_fields, sequence.fingerprint()),
        (content(prepared, 1), prepared.summary()),
        (prepared.unlabelled(source, 1).tobytes(), prepared.unlabelled_fingerprint(source)),
    )


@pytest.mark.parametrize(
    ("seq", "unlabelled"),
    [*((name, "loose") for name in FILES), ("k-2", "pets"), ("k-2", "a.npz"), ("npz", "kmnist")],
)
def test_a_bundle_stands_alone(tmp_path, home, seq, unlabelled):
    seq = write(home / "mine.yaml", FILES[seq]) if seq in FILES else seq
    source = unlabelled if unlabelled == "kmnist" else str(home / unlabelled)
    expected = all_about(load_sequence(seq, home / "data"), source)
    there_seq, there_data = pack_sequence(seq, home / "data", tmp_path / "bundle", [source])
    there = shutil.copytree(tmp_path / "bundle", tmp_path / "there")
    shutil.rmtree(home)
    sequence = load_sequence(seq if seq == "k-2" else there / there_seq, there / there_data)
    assert all_about(sequence, source) == expected
