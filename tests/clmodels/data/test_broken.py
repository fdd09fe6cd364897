"""Broken and missing images: all are listed at once, and `skip_broken` leaves them out."""

import pytest

from clmodels import InputError
from clmodels.data import load_sequence
from clmodels.data.packing import pack_sequence
from tests.clmodels.data.samples import (
    BOTH,
    TINY,
    advised_lines,
    content,
    encoded,
    noise,
    prepare,
    write,
)

BROKEN = {
    "train/ant/2b.png": b"",
    "train/dog/35b.jpg": encoded(noise("cut", shape=(64, 64, 3)), "JPEG")[:900],
    "test/bee/13b.png": b"<html>Not found</html>",
}


@pytest.fixture
def broken(pets):
    return [write(pets / name, stored) for name, stored in BROKEN.items()]


def test_all_are_listed_though_only_some_were_needed(tmp_path, broken):
    with pytest.raises(InputError, match="these 3 images") as refusal:
        prepare(tmp_path, splits=["validation"])
    assert all(f"{file} is a broken image" in str(refusal.value) for file in broken)
    assert advised_lines(refusal.value) == ["skip_broken: true"]


def test_skipping_them_is_like_deleting_them(tmp_path, broken, clean, empty_cache):
    for _ in range(2):  # the second time, from the cache
        prepared = prepare(tmp_path, keys="skip_broken: true")
        assert content(prepared) == clean
        (note,) = prepared.notes
        assert all(str(file) in note for file in broken)
    skipping = load_sequence(tmp_path / "seq.yaml").fingerprint()
    seq, _ = pack_sequence(tmp_path / "seq.yaml", None, tmp_path / "packed")
    assert content(load_sequence(tmp_path / "packed" / seq).prepare(TINY, [0], BOTH)) == clean
    for file in broken:
        file.unlink()
    assert load_sequence(tmp_path / "seq.yaml").fingerprint() == skipping


def test_a_repaired_image_is_used_again(tmp_path, broken, empty_cache):
    prepare(tmp_path, keys="skip_broken: true")
    write(broken[0], encoded(noise("repaired")))
    assert "left out (2)" in prepare(tmp_path, keys="skip_broken: true").notes[0]


def test_rows_without_a_file_are_listed_or_skipped(tmp_path, pets, clean):
    files = [*sorted(pets.rglob("*.png")), *(pets / name for name in BROKEN)]
    rows = "".join(f"{file},{file.parent.name},{file.parent.parent.name}\n" for file in files)
    write(tmp_path / "list.csv", "path,label,split\n" + rows)
    with pytest.raises(InputError, match=r"(?s)line 82: .*line 83: .*line 84: .*skip_broken"):
        prepare(tmp_path, "list.csv")
    prepared = prepare(tmp_path, "list.csv", keys="skip_broken: true")
    assert content(prepared) == clean
    assert "missing files are left out (3): line 82, 83, 84" in prepared.notes[0]
