"""Lists of `path label` lines, and tables that need `columns` and `root`."""

import pytest

from clmodels import InputError
from tests.clmodels.data.samples import (
    CLASSES,
    advised_lines,
    content,
    encoded,
    prepare,
    samples,
    without_names,
    write,
)

LISTS = "{train: set/train.txt, test: set/test.txt}"


def write_lists(folder, path="images/{name}/{split}_{at}.png", saved=lambda text: text):
    for split in ("train", "test"):
        lines = []
        for at, (pixels, name) in enumerate(samples(split)):
            file = path.format(name=name, split=split, at=at)
            write(folder / file, encoded(pixels))
            lines.append(f"{file} {CLASSES.index(name)}\n")
        write(folder / f"{split}.txt", saved("".join(lines)))


def each_line(form):
    return lambda text: "".join(form.format(line) + "\r\n" for line in text.splitlines())


SAVED = {
    "plain": lambda text: text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "commas": lambda text: text.replace(" ", ","),
    "aligned": lambda text: text.replace(" ", "     "),
    "notepad": lambda text: text.replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "one quoted cell": each_line('"{}"'),
    "empty cells after it": each_line("{};;"),
    "comment": lambda text: "# path label\n\n" + text,
    "header": lambda text: "path label\n" + text,
    "from the working folder": each_line("./{}"),
    "another machine's paths": each_line("/home/me/set/{}"),
    "labels as floats": each_line("{}.0"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_list_in_any_form_gives_what_the_folders_give(tmp_path, clean, form):
    write_lists(tmp_path / "set", saved=SAVED[form])
    prepared = prepare(tmp_path, LISTS)
    assert (without_names(content(prepared)), prepared.notes) == (without_names(clean), [])
    assert [row.classes for row in prepared.summary()] == [("0", "1"), ("2", "3")]


@pytest.mark.parametrize("path", ["my photos/{split} {at}.png", "a, b/{split}_{at}.png"])
def test_a_path_may_have_spaces_and_commas(tmp_path, clean, path):
    write_lists(tmp_path / "set", path)
    assert without_names(content(prepare(tmp_path, LISTS))) == without_names(clean)


@pytest.mark.parametrize("inner", ["set", "set/set"])
def test_lists_beside_the_images_give_the_split(tmp_path, clean, inner):
    write_lists(tmp_path / inner)
    prepared = prepare(tmp_path, "set")
    assert without_names(content(prepared)) == without_names(clean)
    assert "is read by test.txt and train.txt" in prepared.notes[0]


def test_lists_without_labels_take_the_classes_from_the_folders(tmp_path, clean):
    write_lists(tmp_path / "set", saved=lambda text: "\n".join(text.split()[::2]))
    assert content(prepare(tmp_path, "set")) == clean


@pytest.mark.parametrize(("delimiter", "left"), [(" ", ""), (",", ","), (",", ""), ("\t", "\t")])
def test_a_list_whose_first_label_is_missing_is_told_so(tmp_path, delimiter, left):
    def saved(text):
        return text.replace(" 0", left, 1).replace(" ", delimiter)

    write_lists(tmp_path / "set", saved=saved)
    with pytest.raises(InputError, match=r"train\.txt, line 1: it has no label"):
        prepare(tmp_path, LISTS)


def test_lists_that_are_not_used_are_named_with_the_line_that_uses_them(tmp_path, clean):
    write_lists(tmp_path / "set")
    (note,) = [note for note in prepare(tmp_path, "set/images").notes if "train.txt" in note]
    assert advised_lines(note) == [f"source: {LISTS}"]


def test_levels_passes_over_the_lists(tmp_path):
    write_lists(tmp_path / "set")
    first, _ = prepare(tmp_path, "set", keys="levels: any/class").summary()
    assert (first.classes, first.test) == (("ant", "bee"), 8)


@pytest.mark.parametrize(("above", "levels"), [("", "class"), ("images/", "any/class")])
def test_files_that_are_no_lists_are_not_ignored_in_silence(tmp_path, above, levels):
    write_lists(tmp_path / "set", above + "{name}/{split}{at}.png", lambda _: "to do\n")
    with pytest.raises(InputError, match=rf"(?s)train\.txt.*such as `levels: {levels}`"):
        prepare(tmp_path, "set")


def test_lists_whose_images_lie_elsewhere_are_told_their_root(tmp_path, clean):
    write_lists(tmp_path / "frames")
    (tmp_path / "set").mkdir()
    for name in ("train.txt", "test.txt"):
        (tmp_path / "frames" / name).rename(tmp_path / "set" / name)
    with pytest.raises(InputError, match="line 1: there is no file") as refusal:
        prepare(tmp_path, LISTS)
    assert advised_lines(refusal.value) == ["root: frames"]
    prepared = prepare(tmp_path, LISTS, keys="root: frames")
    assert without_names(content(prepared)) == without_names(clean)


def write_ids(folder, header="Image Id,Site,Species\n"):
    for split in ("train", "test"):
        rows = []
        for at, (pixels, name) in enumerate(samples(split)):
            write(folder / split / f"a{at}.tif", encoded(pixels, "TIFF"))
            rows.append(f"a{at},north,{name}\n")
        write(folder / f"{split}_labels.csv", header + "".join(rows))


IDS = "{train: train_labels.csv, test: test_labels.csv}"
ROOTS = "root: {train: train, test: test}"


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("Image Id,Site,Species\n", "{path: Image Id, label: Species}"),
        ("Survey of 2024,,\n\nImage Id,Site,Species\n", "{Image: image_id, Label: SPECIES}"),
        ("Image Id,Site,Species\n", "{path: 1, label: 3}"),
        ("id,site,label\n", "{path: id}"),
        ("", "{path: 1, label: 3}"),
    ],
)
def test_ids_without_an_ending_in_another_folder(tmp_path, clean, header, columns):
    write_ids(tmp_path, header)
    prepared = prepare(tmp_path, IDS, keys=f"columns: {columns}\n{ROOTS}")
    assert (content(prepared), prepared.notes) == (clean, [])


def test_the_lines_that_an_unknown_header_is_offered_read_it(tmp_path):
    write_ids(tmp_path / "set", "id,site,label\n")
    with pytest.raises(InputError, match="first row is 'id', 'site', 'label'") as refusal:
        prepare(tmp_path, "set/train_labels.csv")
    lines = advised_lines(refusal.value)
    assert lines == ["columns: {path: id, label: label}", "root: set/train"]
    prepared = prepare(tmp_path, "set/train_labels.csv", keys="\n".join(lines))
    assert [row.classes for row in prepared.summary()] == [("ant", "bee"), ("cat", "dog")]


def test_two_tables_are_offered_a_root_for_each(tmp_path, clean):
    write_ids(tmp_path, "id,site,label\n")
    with pytest.raises(InputError) as refusal:
        prepare(tmp_path, IDS)
    lines = advised_lines(refusal.value)
    assert lines == ["columns: {path: id, label: label}", ROOTS]
    assert content(prepare(tmp_path, IDS, keys="\n".join(lines))) == clean


def test_ids_alone_are_not_offered_as_their_own_labels(tmp_path):
    write(tmp_path / "ids.csv", "id\na0\na1\n")
    with pytest.raises(InputError, match="has only one column, which starts with 'id'"):
        prepare(tmp_path, "ids.csv")


def test_an_id_that_fits_two_files_is_refused(tmp_path):
    write_ids(tmp_path)
    write(tmp_path / "train/a3.png", b"")
    with pytest.raises(InputError, match=r"line 5: 'a3' may be a3\.png, a3\.tif"):
        prepare(tmp_path, IDS, keys=f"columns: {{path: 1, label: 3}}\n{ROOTS}")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("columns: {path: Image Id, label: kind}", "label: kind.* does not fit it"),
        ("columns: {path: 1, label: 9}", "does not fit it"),
        ("columns: {path: 0}", "the first column has the number 1"),
        ("columns: [id, label]", "`columns` must give each column's header or number"),
        ("columns: {lable: x}", "Did you mean 'label'"),
        ("root: trian", "`root: trian`.* Did you mean 'train'"),
        ("root: {train: train}", "needs both `train` and `test`"),
    ],
)
def test_bad_keys(tmp_path, keys, message):
    write_ids(tmp_path)
    with pytest.raises(InputError, match=message):
        prepare(tmp_path, IDS, keys=keys)


def test_a_key_that_a_source_cannot_use_gets_a_warning(pets, clean):
    prepared = prepare(pets.parent, keys="columns: {label: kind}")
    assert (content(prepared), prepared.notes) == (clean, [f"`columns` has no effect on {pets}."])
