"""One picture with a few training and test images of each class, task by task."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from clmodels.data import Images, Task
from sweep.report.figures.fonts import DEFAULT_FAMILY, families_for

MOST_CLASSES = 1000

_TRAIN, _TEST = 4, 2
_CLASSES_IN_A_ROW = 5
_SMALLEST_SIDE, _LARGEST_SIDE = 56, 112
_GAP, _MARGIN, _LINE = 2, 8, 18
_TASK_SHADES = ("#e9eef5", "#f7f0e1")
_LEGEND = f"Each class: {_TRAIN} training images, then {_TEST} test images."


class _Cell(NamedTuple):
    row: int
    column: int
    number: int  # of the task
    target: int


def contact_sheet(tasks: list[Task], heading: str) -> Image.Image:
    cells = list(islice(_cells(tasks), MOST_CLASSES))
    side = tasks[0].train.shape[0]
    # A whole multiple, so that each pixel that the network gets is a square of one size.
    side = min(side * -(-_SMALLEST_SIDE // side), _LARGEST_SIDE)
    width = (_TRAIN + _TEST) * (side + _GAP) + 3 * _MARGIN
    height, top = _LINE + side + 2 * _MARGIN, 2 * _LINE + 2 * _MARGIN
    size = (width * (max(cell.column for cell in cells) + 1), top + height * (cells[-1].row + 1))
    sheet = Image.new("RGB", size, "white")
    names = [(tasks[cell.number].name, tasks[cell.number].classes[cell.target]) for cell in cells]
    captions = [f"{name}  ({task})" for task, name in names]
    fallbacks, _ = families_for(heading + "".join(captions))
    for line, text in enumerate((heading, _LEGEND)):
        _write(sheet, (_MARGIN, _MARGIN + line * _LINE), text, fallbacks)
    for cell, caption in zip(cells, captions, strict=True):
        task = tasks[cell.number]
        card = Image.new("RGB", (width - _GAP, height - _GAP), _TASK_SHADES[cell.number % 2])
        _write(card, (_MARGIN, _MARGIN // 2), caption, fallbacks)
        left = _MARGIN
        for images, count in ((task.train, _TRAIN), (task.splits["test"], _TEST)):
            for at, image in enumerate(_examples(images, cell.target, count, side)):
                card.paste(image, (left + at * (side + _GAP), _MARGIN + _LINE))
            left += count * (side + _GAP) + _MARGIN
        sheet.paste(card, (cell.column * width, top + cell.row * height))
    return sheet


def _cells(tasks: list[Task]) -> Iterator[_Cell]:
    """A task begins a new row, unless it fits into the rest of this one."""
    position = 0
    for number, task in enumerate(tasks):
        if len(task.classes) > (free := -position % _CLASSES_IN_A_ROW):
            position += free
        for target in range(len(task.classes)):
            yield _Cell(*divmod(position, _CLASSES_IN_A_ROW), number, target)
            position += 1


def _examples(images: Images, target: int, count: int, side: int) -> Iterator[Image.Image]:
    """Spread over the class, because neighbours may be frames of one video."""
    rows = np.flatnonzero(images.targets == target)
    for pixels in images.take(rows[np.unique(np.linspace(0, len(rows) - 1, count, dtype=int))]):
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        enlarged = side >= image.width
        yield image.resize(
            (side, side), Image.Resampling.NEAREST if enlarged else Image.Resampling.BOX
        )


def _write(image: Image.Image, place: tuple[int, int], text: str, fallbacks: list[str]) -> None:
    line = " ".join(text[:200].splitlines())
    family = fallbacks[0] if fallbacks and not line.isascii() else DEFAULT_FAMILY
    ImageDraw.Draw(image).text(place, line, "black", _font(family))


@cache
def _font(family: str) -> ImageFont.FreeTypeFont:
    file = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return ImageFont.truetype(file, 13)
