import os
import subprocess
import sys

import numpy as np
import pytest

from clmodels import InputError
from clmodels.data import cache, split_images
from clmodels.data.sources import parquet
from tests.clmodels.data.samples import (
    BOTH,
    TINY,
    as_set,
    content,
    encoded,
    noise,
    prepare,
    samples,
    sequence_of,
    write,
    write_parquet,
)

# Seven entries in room for three, so that each is written, read and dropped again and again.
CONTENDER = """
import numpy as np
from clmodels.data import cache
cache.MOST_BYTES = 2**20
print(flush=True), input()
for turn in range(300):
    key = turn % 7
    array = cache.cached((key,), lambda: np.full(2**18, key, np.uint8))
    assert array.shape == (2**18,) and (array == key).all()
"""


def entries(folder):
    return sorted((folder / "prepared").iterdir())


@pytest.mark.parametrize("source", ["pets", "packed"])
def test_a_second_load_opens_no_image(pets, clean, decoded, monkeypatch, source):
    for split in ("train", "test"):
        write_parquet(pets.parent / f"packed/{split}.parquet", samples(split))
    first = prepare(pets.parent, source)
    assert len(decoded) == 80
    monkeypatch.delattr(split_images, "_content_of")
    monkeypatch.delattr(parquet._Shard, "read")
    assert content(prepare(pets.parent, source)) == content(first) == clean
    assert len(decoded) == 80


def test_another_seed_reuses_the_scored_splits(pets, decoded):
    for seed in (0, 1):
        sequence_of(pets.parent).prepare(TINY.replace(train_images=3), [seed], BOTH)
    assert len(decoded) == 4 * (2 + 10) + 2 * 4 * 3


def test_another_size_is_another_entry(pets, empty_cache):
    prepare(pets.parent)
    for fields in ({"image_size": 9}, {"channels": 1}):
        protocol = TINY.replace(**fields)
        pixels = prepare(pets.parent, protocol=protocol).tasks(0)[0].train.pixels
        assert pixels.shape[2:] == (protocol.image_size, protocol.channels)


def test_a_change_is_noticed_even_with_the_same_size_and_time(pets, empty_cache):
    file = write(pets / "test/ant/0.png", encoded(noise("old"), "BMP"))
    before, fingerprint = file.stat(), sequence_of(pets.parent).fingerprint()
    prepare(pets.parent)
    write(file, encoded(noise("new"), "BMP"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert noise("new").tobytes() in as_set(prepare(pets.parent).tasks(0)[0].splits["test"].pixels)
    assert sequence_of(pets.parent).fingerprint() != fingerprint


def test_a_replaced_parquet_file_is_noticed(tmp_path, empty_cache):
    for version in ("old", "new"):
        write_parquet(tmp_path / "a.parquet", samples(version))
        train = prepare(tmp_path, "a.parquet").tasks(0)[0].train
        assert as_set(train.pixels) < as_set(pixels for pixels, _ in samples(version))


def test_a_file_just_written_is_not_trusted_to_show_its_next_change(tmp_path):
    file = write(tmp_path / "a", "text")
    assert cache.stamp([file]) is None
    os.utime(file, (0, 0))
    assert cache.stamp([file]) is not None


def test_a_change_during_the_reading_is_refused(pets, empty_cache):
    sequence = sequence_of(pets.parent)
    sequence.fingerprint()
    write(pets / "train/ant/0.png", encoded(noise("new")))
    with pytest.raises(InputError, match=r"0\.png changed while it was being read"):
        sequence.prepare(TINY, [0])


@pytest.mark.parametrize(
    "damage",
    [lambda raw: b"", lambda raw: raw[:-30], lambda raw: raw[:200] + b"wrong" + raw[205:]],
    ids=["empty", "cut", "overwritten"],
)
def test_a_damaged_entry_is_made_again(pets, clean, empty_cache, damage):
    prepare(pets.parent)
    sound = {entry: np.load(entry)["array"] for entry in entries(empty_cache)}
    for entry in sound:
        write(entry, damage(entry.read_bytes()))
    assert content(prepare(pets.parent)) == clean
    assert all((np.load(entry)["array"] == array).all() for entry, array in sound.items())


def test_a_cache_that_can_t_be_written_is_done_without(pets, clean, monkeypatch):
    monkeypatch.setenv("CLMODELS_CACHE", str(write(pets.parent / "a file", "")))
    assert content(prepare(pets.parent)) == clean


def test_the_least_used_entries_go_first(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 25_000)
    built = []
    for key in "abacab":
        for entry in empty_cache.glob("prepared/*"):  # a minute passes
            os.utime(entry, (0, entry.stat().st_mtime - 60))
        cache.cached((key,), lambda key=key: built.append(key) or np.zeros(10_000, np.uint8))
    assert built == list("abcb")


def test_two_processes_fill_read_and_empty_it_at_once(empty_cache):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    both = [subprocess.Popen([sys.executable, "-c", CONTENDER], **pipes) for _ in range(2)]
    for process in both:
        process.stdout.readline()
    for process in both:
        process.stdin.write(b"go\n")
        process.stdin.flush()
    assert [(process.communicate()[0], process.returncode) for process in both] == [(b"", 0)] * 2
    assert {entry.suffix for entry in entries(empty_cache)} == {".npz"}
