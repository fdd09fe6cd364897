"""Names in scripts that matplotlib's own font lacks."""

import re

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from sweep.report.figures import accuracy, fonts
from sweep.report.figures.canvas import render, shortened
from sweep.report.figures.recommended_runs import recommended_runs
from sweep.report.findings import Findings
from tests.sweep.report.factory import Factory


def write_font(path, characters):
    """A font that draws each of these characters as a triangle."""
    pen = TTGlyphPen(None)
    pen.moveTo((100, 0))
    pen.lineTo((500, 800))
    pen.lineTo((900, 0))
    pen.closePath()
    glyph, names = pen.glyph(), [".notdef", *(f"uni{ord(each):X}" for each in characters)]
    font = FontBuilder(1000)
    font.setupGlyphOrder(names)
    font.setupCharacterMap(dict(zip(map(ord, characters), names[1:], strict=True)))
    font.setupGlyf(dict.fromkeys(names, glyph))
    font.setupHorizontalMetrics(dict.fromkeys(names, (1000, 100)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": path.stem, "styleName": "Regular", "psName": path.stem})
    font.setupOS2()
    font.setupPost()
    font.save(path)


@pytest.fixture
def chart(tmp_path, monkeypatch):
    """A figure with Chinese and Japanese names, on a machine with the fonts in `tmp_path`."""
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: map(str, tmp_path.glob("*.ttf")))
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    (tmp_path / "damaged.ttf").write_text("no font")
    fonts._cover.cache_clear()
    results = Factory(tmp_path / "s", ("ねこ",), tasks=2, task_prefix="猫").sweep(1, confirm=0)
    yield accuracy.task_accuracy(recommended_runs(Findings(results))[0])
    fonts._cover.cache_clear()


def test_installed_fonts_draw_the_names(chart, tmp_path, caplog):
    write_font(tmp_path / "Kanji.ttf", "猫")
    write_font(tmp_path / "Kana.ttf", "ねこ")
    picture = render(chart)
    used = set(re.findall(r'href="#(\w+)-', picture.images["svg"].decode()))
    assert used == {"DejaVuSans", "Kanji", "Kana"}
    assert b"+Kanji" in picture.images["pdf"]
    assert (picture.caption, caplog.messages) == (chart.caption, [])


def test_without_such_a_font_one_warning_names_the_fix(chart, tmp_path, caplog):
    write_font(tmp_path / "Kana.ttf", "ねこ")
    pictures = [render(chart, ["svg"]) for _ in range(2)]
    (warning,) = caplog.messages
    assert "the characters 猫," in warning
    assert "apt install fonts-" in warning
    assert all(picture.caption.endswith(warning) for picture in pictures)


def test_wide_characters_count_twice_in_a_shortened_name():
    assert shortened("猫" * 20, 12) == "猫猫猫…猫猫"
    assert shortened("abcdefghijklmnopqrst", 12) == "abcdef…pqrst"
