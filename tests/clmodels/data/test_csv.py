import unicodedata

import pytest

from clmodels import InputError
from tests.clmodels.data.samples import content, prepare, samples, write, write_folder


@pytest.fixture
def table(pets):
    rows = [
        f"{file.relative_to(pets.parent).as_posix()},{file.parent.name},{file.parent.parent.name}"
        for file in sorted(pets.rglob("*.png"))
    ]
    return "\n".join(["path,label,split", *rows, ""])


def read(folder, text):
    write(folder / "list.csv", text)
    return prepare(folder, "list.csv")


def each_row(change):
    return lambda text: "\n".join(change(row) for row in text.splitlines())


def backwards(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *rows[::-1]])


FORMS = {
    "plain": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "quoted": each_row(lambda row: '"' + row.replace(",", '","') + '"'),
    "title": lambda text: "Pets of 2024, by image\n\n" + text,
    "title that is a header's word": lambda text: "Image,,\n" + text,
    "excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "header case": lambda text: text.replace("path,label,split", "File Name,CLASS,Split"),
    "header again": lambda text: text + "path,label,split\n",
    "windows paths": lambda text: text.replace("/", "\\"),
    "windows letter case": lambda text: text.replace("pets/", "Pets/").replace(".png", ".PNG"),
    "another machine's paths": lambda text: text.replace("pets/", "C:\\Users\\me\\pets\\"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "pandas index": lambda text: each_row(lambda row: "7," + row)(text)[1:],
    "column order": each_row(lambda row: ",".join(row.split(",")[::-1])),
    "row order": backwards,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_in_any_form_gives_what_the_folders_give(tmp_path, table, clean, form):
    prepared = read(tmp_path, FORMS[form](table))
    assert (content(prepared), prepared.notes) == (clean, [])


@pytest.mark.parametrize("form", ["{}", "{:.1f}", "{},00", "{:.18e}", "{:.1E}"])
def test_two_columns_need_no_header_and_numbers_no_tidying(tmp_path, form):
    files = write_folder(tmp_path / "pets", samples(classes=["3", "10"]))
    rows = "".join(f"{file};{form.format(int(file.parent.name))}\n" for file in files)
    assert content(read(tmp_path, rows)) == content(prepare(tmp_path))


@pytest.mark.parametrize("thousand", ["1,000", "1.000"])
def test_a_thousand_is_not_taken_for_one(tmp_path, thousand):
    files = write_folder(tmp_path / "pets", samples(classes=["1", thousand]))
    rows = "".join(f"{file};{file.parent.name}\n" for file in files)
    prepared = read(tmp_path, "path;label\n" + rows)
    assert prepared.summary()[0].classes == ("1", thousand)
    assert f"{thousand!r} is used as a class name" in prepared.notes[0]


def test_whole_paths_with_accents_as_macos_stores_them(tmp_path):
    files = write_folder(tmp_path / "pets", samples(classes=["ant", "émeu"]))
    rows = unicodedata.normalize("NFD", "".join(f"{file},{file.parent.name}\n" for file in files))
    assert content(read(tmp_path / "elsewhere", rows)) == content(prepare(tmp_path))


def test_labels_that_may_be_missing_get_a_warning(tmp_path, table):
    notes = read(tmp_path, table.replace(",dog,", ",NA,").replace(",ant,test", ",,test", 1)).notes
    assert "the label 'NA' is used as a class" in notes[0]
    assert notes[1] == "list: images with no class are left out (1)."


@pytest.mark.parametrize(("other", "label"), [("ant", "NaN"), ("ant", "#DIV/0!"), ("3", "n/a")])
def test_a_missing_value_is_no_class(tmp_path, other, label):
    files = write_folder(tmp_path / "pets", samples(classes=[other, "gap"]))
    rows = "".join(f"{file},{file.parent.name.replace('gap', label)}\n" for file in files)
    with pytest.raises(InputError, match=f"{label}', which stands for a missing value"):
        read(tmp_path, rows)


def test_a_table_for_each_split(pets, table, clean):
    for split in ("train", "test"):
        rows = [row.rpartition(",")[0] for row in table.splitlines() if row.endswith(split)]
        write(pets / f"{split}.csv", "\n".join(["path,label", *rows]).replace("pets/", ""))
    (pets / "train/ant").rename(pets / "train/renamed")
    write(pets / "train.csv", (pets / "train.csv").read_text().replace("/ant/", "/renamed/"))
    assert content(prepare(pets.parent)) == clean


def test_a_repeated_row_counts_once(tmp_path, table, clean):
    prepared = read(tmp_path, table + table.splitlines()[1])
    assert content(prepared) == clean
    assert "repeated rows are used only once (line 82)" in prepared.notes[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("pets/gone.png,ant,train", "line 82: there is no file 'pets/gone.png'"),
        ("pets/train/ant/0.png,bee,train", "line 82: .*labelled 'ant' and 'bee'"),
        ("pets/train/ant/0.png,,train", "line 82: it has no label"),
        ("pets/train/ant/0.png,ant,fold 1", "line 82: the split 'fold 1'"),
        ("pets/train/ant/0.png,ant,red,train", "line 82: it has more cells"),
        ("pets/test/ant/0.png,Ant,train", "labels 'Ant' and 'ant'"),
        (f"{'x' * 5000}/a.png,ant,train", "line 82: there is no file"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_row_is_named(tmp_path, table, row, message):
    with pytest.raises(InputError, match=f"list.csv.*{message}"):
        read(tmp_path, table + row)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("id,kind,where\n1,2,3", "needs a header"),
        ("path,label\n", "lists no images"),
        ("path,label,Label\n", "two columns are called label"),
    ],
)
def test_a_bad_header_is_explained(tmp_path, text, message):
    with pytest.raises(InputError, match=f"list.csv.*{message}"):
        read(tmp_path, text)


def test_a_label_column_of_another_name_is_asked_for(tmp_path, table):
    with pytest.raises(InputError, match=r"list have no classes.*column `label`"):
        read(tmp_path, table.replace("label", "species"))
