"""Tables with a row for each image and a column for each pixel."""

import numpy as np
import pytest

from clmodels import InputError
from tests.clmodels.data.samples import (
    TINY,
    advised_lines,
    arrays,
    content,
    prepare,
    samples,
    write,
)

COLOUR, LABELS = arrays(samples())
GREY = COLOUR[..., 0]
HEADER = ["label", *(f"pixel{at}" for at in range(64))]


def rows_of(images=GREY, form="{}"):
    return [
        [str(label), *map(form.format, image.ravel())]
        for image, label in zip(images, LABELS, strict=True)
    ]


def text_of(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def read(folder, text, keys=""):
    write(folder / "pixels.csv", text)
    return prepare(folder, "pixels.csv", keys=keys)


def as_arrays(folder, images=GREY):
    np.savez(folder / "arrays.npz", images=images, labels=LABELS)
    return content(prepare(folder, "arrays.npz"))


PLAIN = [HEADER, *rows_of()]
FORMS = {
    "kaggle": text_of(PLAIN),
    "excel": text_of(PLAIN, ";", "\r\n").encode("utf-8-sig"),
    "unicode text": text_of(PLAIN, "\t", "\r\n").encode("utf-16"),
    "title": "Digits,,\n\n" + text_of(PLAIN),
    "quoted": text_of([[f'"{cell}"' for cell in row] for row in PLAIN]),
    "label last": text_of([[*row[1:], row[0]] for row in PLAIN]),
    "sorted columns": text_of(zip(*sorted(zip(*PLAIN, strict=True)), strict=True)),
    "pandas": text_of(
        [
            ["", "label", *map(str, range(64))],
            *([str(at), *row] for at, row in enumerate(rows_of())),
        ]
    ),
    "decimal commas": text_of([HEADER, *rows_of(GREY / 255, "{:.5f}")], ";").replace(".", ","),
    "no header": text_of(rows_of()),
    "savetxt": text_of(rows_of(form="{:.18e}"), " "),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_in_any_form_gives_what_the_arrays_give(tmp_path, form):
    assert content(read(tmp_path, FORMS[form])) == as_arrays(tmp_path)


def test_without_a_header_the_label_column_is_named_or_asked_for(tmp_path):
    assert "column 1 is taken for the labels" in read(tmp_path, FORMS["no header"]).notes[0]
    images = GREY.copy()
    images[:, -1, -1] = np.arange(len(images)) % 2
    with pytest.raises(InputError, match=r"columns: \{label: 1\}.*columns: \{label: 65\}"):
        read(tmp_path, text_of(rows_of(images)))
    told = read(tmp_path, text_of(rows_of(images)), "columns: {label: 1}")
    assert content(told) == as_arrays(tmp_path, images)


@pytest.mark.parametrize(
    ("images", "shape"), [(COLOUR, "[8, 8, 3]"), (COLOUR.transpose(0, 3, 1, 2), "3x8x8")]
)
def test_colour_needs_its_shape(tmp_path, images, shape):
    text = text_of([["label", *(f"p{at}" for at in range(192))], *rows_of(images)])
    with pytest.raises(InputError, match=r"image_shape: \[8, 8, 3\].*image_shape: \[3, 8, 8\]"):
        read(tmp_path, text)
    assert content(read(tmp_path, text, f"image_shape: {shape}")) == as_arrays(tmp_path, COLOUR)


def test_a_test_table_without_labels_is_left_out(tmp_path):
    write(tmp_path / "kaggle/train.csv", text_of(PLAIN))
    write(tmp_path / "kaggle/test.csv", text_of(row[1:] for row in PLAIN))
    prepared = prepare(tmp_path, "kaggle", TINY)
    assert content(prepared) == as_arrays(tmp_path)
    assert "its test images have no classes" in prepared.notes[0]


def test_a_folder_of_tables_with_other_names_is_told_which_to_give(tmp_path):
    write(tmp_path / "kaggle/mnist_train.csv", text_of(PLAIN))
    write(tmp_path / "kaggle/mnist_test.csv", text_of([HEADER, *rows_of(GREY // 2)]))
    with pytest.raises(InputError, match="contains no images") as refusal:
        prepare(tmp_path, "kaggle")
    (line,) = advised_lines(refusal.value)
    assert line == "source: {train: kaggle/mnist_train.csv, test: kaggle/mnist_test.csv}"
    assert [row.test for row in prepare(tmp_path, line.removeprefix("source: ")).summary()] == [
        20,
        20,
    ]


def test_a_header_alone_is_refused(tmp_path):
    with pytest.raises(InputError, match="has only one row"):
        read(tmp_path, text_of([HEADER]))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["1", *"1" * 63], "line 42: it has 64 cells, not 65"),
        (["1", *"1" * 63, ""], "line 42: column 65 has ''"),
        (["1", '"1,024"', *"1" * 63], "line 42: column 2 has '1,024'"),
        (["", *"1" * 64], "line 42: it has no label"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text_of([*PLAIN, row]))
