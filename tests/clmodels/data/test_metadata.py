"""Hugging Face's metadata files, and other files of labels that lie beside the images."""

import json

import pandas as pd
import pytest

from clmodels import InputError
from clmodels.data.sources import Sources
from tests.clmodels.data.samples import (
    CLASSES,
    advised_lines,
    content,
    encoded,
    prepare,
    samples,
    sequence_of,
    without_names,
    write,
)

PARTS = "{split}/part{half}/{at}.png"


def write_set(folder, table="{split}/metadata.jsonl", path=PARTS, row=None, splits=None):
    """The samples, and tables whose paths start at their own folder. `row` changes each row."""
    tables = {}
    for split in splits or ("train", "test"):
        for at, (pixels, name) in enumerate(samples(split)):
            # Each part has all classes, and each class keeps its order.
            fields = {"split": split, "name": name, "at": at, "half": at % 10 // 5}
            file = write(folder / path.format(**fields), encoded(pixels))
            own = folder / table.format(**fields)
            values = {"file_name": file.relative_to(own.parent).as_posix(), "label": name}
            tables.setdefault(own, []).append(row(**values, split=split) if row else values)
    for own, rows in tables.items():
        if own.suffix == ".jsonl":
            write(own, "".join(json.dumps(values) + "\n" for values in rows))
        elif own.suffix == ".json":
            write(own, json.dumps(rows, indent=2))
        else:
            getattr(pd.DataFrame(rows), f"to_{own.suffix[1:]}")(own, index=False)
    return folder


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("place", ["", "{split}/", "{split}/part{half}/"])
def test_the_labels_come_from_the_metadata_and_the_split_from_the_folders(
    tmp_path, clean, place, ending
):
    write_set(tmp_path / "pets", f"{place}metadata.{ending}")
    prepared = prepare(tmp_path)
    assert (content(prepared), prepared.notes) == (clean, [])


@pytest.mark.parametrize(
    ("table", "path", "source"),
    [
        ("data/{split}/metadata.jsonl", "data/{split}/{at}.png", "pets"),
        ("metadata.json", "{name}/{split}/{at}.png", "pets/../pets"),
        ("{split}/metadata.jsonl", PARTS, "{train: pets/train, test: pets/test}"),
        ("{split}.jsonl", PARTS, "{train: pets/train.jsonl, test: pets/test.jsonl}"),
        (
            "{split}/metadata.parquet",
            PARTS,
            "{train: pets/train/metadata.parquet, test: pets/test/metadata.parquet}",
        ),
    ],
)
def test_other_layouts(tmp_path, clean, table, path, source):
    write_set(tmp_path / "pets", table, path)
    assert content(prepare(tmp_path, source)) == clean


def test_a_column_may_give_the_split_and_other_columns_do_no_harm(tmp_path, clean):
    def row(file_name, label, split):
        others = {"text": "# 1", "path": "/gone", "boxes": [[1, 2], [3, 4]]}
        return others | {"file_name": file_name, "label": [label], "split": split}

    write_set(tmp_path / "pets", "metadata.jsonl", "{split}{at}.png", row)
    assert content(prepare(tmp_path)) == clean


def test_eval_is_a_test_split(tmp_path, clean):
    folder = write_set(tmp_path / "pets")
    (folder / "test").rename(folder / "eval")
    assert content(prepare(tmp_path)) == clean


def test_metadata_that_repeats_the_folders_keeps_the_fingerprint(pets):
    before = sequence_of(pets.parent).fingerprint()
    write_set(pets, path="{split}/{name}/{at}.png")
    assert sequence_of(pets.parent).fingerprint() == before


def test_a_class_called_train_is_no_split(tmp_path):
    folder = write_set(tmp_path / "pets", "{name}/metadata.csv", "{name}/{at}.png", None, ["train"])
    (folder / "ant").rename(folder / "train")
    (folder / "bee").rename(folder / "test tube")
    summary = prepare(tmp_path).summary()
    assert [(row.classes, row.test) for row in summary] == [(CLASSES[:2], 4), (CLASSES[2:], 4)]


@pytest.mark.parametrize("hidden", [{}, {"label": None}, {"label": -1}])
def test_test_images_without_labels_are_left_out(tmp_path, hidden):
    def row(file_name, label, split):
        given = {"label": CLASSES.index(label)} if split == "train" else hidden
        return {"file_name": file_name} | given

    write_set(tmp_path / "pets", row=row)
    prepared = prepare(tmp_path)
    assert [row.classes for row in prepared.summary()] == [("0", "1"), ("2", "3")]
    assert "pets: its test images have no classes, and are left out." in prepared.notes


def test_images_that_are_not_listed_or_in_no_split_are_counted(tmp_path, clean):
    folder = write_set(tmp_path / "pets")
    write(folder / "train/part0/new.png", b"")
    write(folder / "assets/banner.png", b"")
    prepared = prepare(tmp_path)
    assert content(prepared) == clean
    assert "in no split's folder are left out (1)" in prepared.notes[0]
    assert "with no class are left out (1)" in prepared.notes[1]


@pytest.mark.parametrize(
    ("table", "gone"),
    [
        ("{split}/metadata.jsonl", "test"),
        ("{split}/metadata.jsonl", "train"),
        ("{split}/part{half}/metadata.jsonl", "train/part1"),
    ],
)
def test_a_folder_that_has_lost_its_metadata_is_refused(tmp_path, table, gone):
    (write_set(tmp_path / "pets", table) / gone / "metadata.jsonl").unlink()
    with pytest.raises(InputError, match=f"no such file gives the labels .*{gone}"):
        prepare(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("metadata.jsonl", '\n\n{"file_name": "a', "line 3: .* is not a valid JSON object"),
        ("metadata.jsonl", "version https://git-lfs", "line 1: .* is not a valid JSON object"),
        ("metadata.parquet", "version https://git-lfs", "git lfs pull"),
        ("metadata.csv", "file_name,label\ngone.png,ant", "names none of the images"),
        ("metadata.csv", "version https://git-lfs", "git lfs pull"),
        ("metadata.csv", "file_name,label\ntrain/ant/0.png,", "labels in .* are all empty"),
        ("metadata.jsonl", "", "names none of the images"),
        ("metadata.jsonl", '{"file": "test/ant/0.png", "label": [1, 2]}', "label has several"),
        ("metadata.jsonl.gz", "", "can't be read. Unpack it"),
        ("labels.xlsx", "", "can't be read.* save it as CSV"),
    ],
)
def test_labels_that_can_t_be_used_are_refused_until_levels_is_given(
    pets, clean, name, text, message
):
    write(pets / name, text)
    with pytest.raises(InputError, match=f"(?s){message}.*`levels: split/class`"):
        prepare(pets.parent)
    assert content(prepare(pets.parent, keys="levels: split/class")) == clean


def test_two_files_that_disagree_are_refused(tmp_path):
    write(write_set(tmp_path / "pets") / "metadata.csv", "file_name,label\ntest/part0/0.png,bee")
    with pytest.raises(InputError, match=r"0\.png as 'ant', but it is also listed as 'bee'"):
        prepare(tmp_path)


@pytest.mark.parametrize(
    ("table", "path", "label"),
    [
        ("{split}/metadata.jsonl", "file_name", "species"),
        ("{split}/metadata.parquet", "photo_file_name", "label"),
    ],
)
def test_other_names_of_the_columns_are_asked_for(tmp_path, clean, table, path, label):
    def row(file_name, split, **given):
        return {"width": 8, path: file_name, label: given["label"]}

    write_set(tmp_path / "pets", table, row=row)
    with pytest.raises(InputError, match=r"other classes \(ant, bee, cat, dog\)") as refusal:
        prepare(tmp_path)
    assert advised_lines(refusal.value) == [f"columns: {{path: {path}, label: {label}}}"]
    assert content(prepare(tmp_path, keys=advised_lines(refusal.value)[0])) == clean


@pytest.mark.parametrize(
    ("table", "source", "advice"),
    [
        ("labels.csv", "pets", "pets/labels.csv"),
        ("annotations.json", "pets", "pets/annotations.json"),
        ("metadata.jsonl", "pets/train", "pets"),
        ("{split}.csv", "pets/train", "{train: pets/train.csv, test: pets/test.csv}"),
    ],
)
def test_folders_that_a_table_contradicts_are_not_the_classes(
    tmp_path, clean, table, source, advice
):
    def row(file_name, label, split):
        return {"file_name": file_name, "label": CLASSES.index(label), "split": split}

    write_set(tmp_path / "pets", table, row=row)
    with pytest.raises(InputError, match=r"other classes \(0, 1, 2, 3\)") as refusal:
        prepare(tmp_path, source)
    assert advised_lines(refusal.value) == [f"source: {advice}"]
    assert without_names(content(prepare(tmp_path, advice))) == without_names(clean)


@pytest.mark.parametrize(
    ("table", "row"),
    [
        (
            "{split}/metadata.jsonl",
            lambda file_name, **_: {"file_name": file_name, "text": file_name},
        ),
        ("metadata.csv", lambda file_name, label, split: {"id": file_name, "kind": label.upper()}),
        ("labels.csv", lambda file_name, label, split: {"file": file_name, "label": label}),
        ("annotations.csv", lambda file_name, **_: {"file": file_name, "x": len(file_name)}),
    ],
)
def test_class_folders_serve_where_the_table_has_nothing_against_them(tmp_path, clean, table, row):
    write_set(tmp_path / "pets", table, "{split}/{name}/{at}.png", row)
    prepared = prepare(tmp_path)
    assert content(prepared) == clean
    assert f"read by its folders, without {table.rpartition('/')[2]}" in prepared.notes[0]


@pytest.mark.parametrize("written", ["{0.stem}", "C:\\me\\{0.parent.name}\\{0.name}"])
def test_a_table_is_compared_by_as_much_of_the_paths_as_it_has(tmp_path, written):
    folder = write_set(tmp_path / "pets", path="part{half}/{split}{at}.png", table="old.csv")
    rows = [f"{written.format(file)},{file.stem[-1]}\n" for file in folder.rglob("*.png")]
    write(folder / "labels.csv", "id,digit\n" + "".join(rows))
    with pytest.raises(InputError, match="other classes") as refusal:
        prepare(tmp_path)
    assert advised_lines(refusal.value)[1] == "columns: {path: id, label: digit}"


def test_unlabelled_images_have_the_metadata_s_classes_but_don_t_need_them(tmp_path):
    folder = write_set(tmp_path / "pets")
    assert Sources(None).unlabelled(str(folder)).classes == CLASSES
    write(folder / "train/metadata.jsonl", "{")
    assert len(Sources(None).unlabelled(str(folder)).train) == 40
