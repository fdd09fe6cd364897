"""`sweep.preview`, and its contact sheet."""

import re

import numpy as np
import pytest
from PIL import Image

from clmodels import InputError
from sweep.preview import main
from sweep.report.figures import contact_sheet
from tests.clmodels.data.samples import encoded, write
from tests.commands import run

COLOURS = {"red": (200, 0, 0), "green": (0, 200, 0), "[blue] $x$": (0, 0, 200), "日本": (9, 90, 9)}
SIDE = 64  # of a 32x32 image on the sheet


@pytest.fixture
def colours(here):
    """Each class has one colour, and its test images have half of it."""
    for name, colour in COLOURS.items():
        for split, divisor in (("train", 1), ("test", 2)):
            for at in range(10):  # of different sizes, or they would be copies
                stored = encoded(np.full((9, 9 + at, 3), colour, np.uint8) // divisor)
                write(here / "colours" / split / name / f"{at}.png", stored)
    write(here / "colours/train/red/notes.doc", "")
    write(here / "mine.yaml", "source: colours\nclasses_per_task: 2\ntrain_images: all")


def places_of(colour, file="runs/mine-preview.png"):
    with Image.open(file) as sheet:
        return np.argwhere((np.asarray(sheet) == colour).all(axis=2))


def test_it_prints_the_tasks_and_the_warnings_and_draws_each_class(colours, here):
    done = run("preview", "seq=mine.yaml", "protocol=quick", cwd=here)
    assert re.search(r"colours/1 +colours +\[blue\] \$x\$, green +16 +4 +20", done.stdout)
    assert done.stdout.endswith("Contact sheet: runs/mine-preview.png\n")
    assert re.search("Warning: Files that are not supported.*notes.doc", done.stderr)
    lefts = []
    for colour in (COLOURS[name] for name in ("[blue] $x$", "green", "red", "日本")):
        train, test = places_of(colour), places_of(np.array(colour) // 2)
        assert (len(train), len(test)) == (4 * SIDE**2, 2 * SIDE**2)
        lefts += [train[:, 1].min(), test[:, 1].min()]
    assert lefts == sorted(lefts)


def test_the_sheet_shows_what_the_protocol_makes_of_the_images(colours):
    main(["seq=mine.yaml", "protocol=quick", "protocol.channels=1", "out=grey"])
    grey = Image.new("RGB", (1, 1), COLOURS["green"]).convert("L").getpixel((0, 0))
    assert len(places_of(grey, "grey/mine-preview.png")) >= 4 * SIDE**2
    assert not len(places_of(COLOURS["green"], "grey/mine-preview.png"))


def test_a_long_sequence_is_listed_whole_and_its_sheet_is_cut(here, capsys, caplog, monkeypatch):
    write(here / "long.yaml", "source: digits\nrepeat: 101\nrotate: random\ntrain_images: 4")
    drawn, examples = [], contact_sheet._examples
    monkeypatch.setattr(contact_sheet, "_examples", lambda *a: drawn.append(a) or examples(*a))
    main(["seq=long.yaml", "protocol=quick", "protocol.image_size=8"])
    assert len(re.findall(r"digits/\d+", capsys.readouterr().out)) == 101
    assert "the first 1,000 of 1,010 classes" in caplog.text
    assert len(drawn) == 2 * contact_sheet.MOST_CLASSES


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([], "seq is required"),
        (["seq=digits-2", "ewc.strength=1"], "a preview trains none"),
        (["seq=digits-2", "image_size=16"], "Did you mean 'protocol.image_size'"),
    ],
)
def test_bad_keys_write_nothing(here, keys, message):
    with pytest.raises(InputError, match=message):
        main(keys)
    assert not list(here.iterdir())
