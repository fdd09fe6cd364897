"""Many images are read by several processes or threads, with word of the progress."""

import os
import re

import joblib
import pytest

from clmodels import InputError
from clmodels.data import parallel
from tests.clmodels.data.samples import content, prepare, write


@pytest.fixture(params=["processes", "threads"])
def many(request, monkeypatch, empty_cache):
    """The samples count as many."""
    monkeypatch.setattr(parallel, "IMAGES_PER_PROCESS", 4)
    monkeypatch.setattr(parallel, "_MOST_IN_A_BATCH", 3)
    if request.param == "threads":
        monkeypatch.setattr(parallel, "_BYTES_WORTH_THREADS", 0)


def test_the_images_are_the_same_and_progress_is_shown(clean, pets, many, monkeypatch, capsys):
    monkeypatch.setattr("clmodels.data.progress.REPORT_SECONDS", 0)
    assert content(prepare(pets.parent)) == clean
    printed = capsys.readouterr()
    assert not printed.out
    assert re.search(r"Decoding: 6 of 40 images, \d:\d\d:\d\d left", printed.err)


def test_broken_images_are_listed_from_there_too(pets, many):
    for name in ("train/ant/1.png", "test/dog/39.png"):
        write(pets / name, b"")
    with pytest.raises(InputError, match=r"(?s)ant/1\.png is a broken.*dog/39\.png is a broken"):
        prepare(pets.parent)


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
def test_only_many_images_start_processes():
    def workers(count):
        return set(parallel.map_images(lambda _: os.getpid(), range(count), count, 1000, ""))

    assert workers(100) == {os.getpid()}
    assert os.getpid() not in workers(2 * parallel.IMAGES_PER_PROCESS)
