"""Names that look the same are one class, session or split, whatever reads them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clmodels import InputError
from clmodels.data import sequence_from_datasets
from clmodels.data.names import plain, split_of
from tests.clmodels.data.samples import (
    BOTH,
    TINY,
    content,
    encoded,
    noise,
    prepare,
    sequence_of,
    write,
    write_parquet,
)

NAME = "café au-lait"
SPELLINGS = (
    NAME,
    "café\xa0au-lait",
    "cafe\u0301\u202fau-lait",
    "\ufeffcafé  au\u2011lait \u200b",
    " \u200ecafé\u3000au-la\xadit\u200d",
    "café\t\u2060 au-lait\xa0",
)
OTHER = "café aux"  # it sorts after NAME, but before most of the other spellings


def pairs(split, spellings):
    """The test split has only the last spelling."""
    names = spellings if split == "train" else spellings[-1:]
    labels = [names[at * len(names) // 12] for at in range(12)] + [OTHER] * 12
    return [(noise(split, at), label) for at, label in enumerate(labels)]


def numbered(split, spellings):
    names = (*spellings, OTHER)
    return names, [(pixels, names.index(name)) for pixels, name in pairs(split, spellings)]


def as_table(folder, split, spellings):
    rows = ["path,label"]
    for at, (pixels, name) in enumerate(pairs(split, spellings)):
        write(folder / split / f"{at}.png", encoded(pixels))
        rows.append(f'{split}/{at}.png,"{name}"')
    write(folder / f"{split}.csv", "\n".join(rows))


def as_pixel_table(folder, split, spellings):
    rows = [["label", *(f"pixel{at}" for at in range(64))]]
    rows += [[name, *map(str, pixels[..., 0].flat)] for pixels, name in pairs(split, spellings)]
    write(folder / f"{split}.csv", "\n".join(map(",".join, rows)))


def as_npz(folder, split, spellings):
    images, labels = zip(*pairs(split, spellings), strict=True)
    np.savez(folder / f"{split}.npz", images=images, labels=labels)


def as_npz_with_names(folder, split, spellings):
    names, rows = numbered(split, spellings)
    images, labels = zip(*rows, strict=True)
    np.savez(folder / f"{split}.npz", images=images, labels=labels, class_names=names)


def as_parquet(folder, split, spellings):
    images, labels = zip(*pairs(split, spellings), strict=True)
    table = pa.table({"image": [*map(encoded, images)], "label\xa0": labels})
    pq.write_table(table, folder / f"{split}.parquet")


def as_parquet_with_names(folder, split, spellings):
    write_parquet(folder / f"{split}.parquet", pairs(split, spellings), (*spellings, OTHER))


@pytest.mark.parametrize(
    "writer",
    [as_table, as_pixel_table, as_npz, as_npz_with_names, as_parquet, as_parquet_with_names],
)
def test_a_file_with_several_spellings_gives_what_a_tidy_one_gives(tmp_path, writer):
    for source, spellings in {"tidy": (NAME,), "untidy": SPELLINGS}.items():
        (tmp_path / source).mkdir()
        for split in ("train", "test"):
            writer(tmp_path / source, split, spellings)
    prepared = prepare(tmp_path, "untidy")
    assert [row.classes for row in prepared.summary()] == [(NAME, OTHER)]
    assert content(prepared) == content(prepare(tmp_path, "tidy"))


def test_datasets_with_several_spellings():
    def prepared(spellings, with_numbers):
        names, train = numbered("train", spellings)
        if not with_numbers:
            names, train = (), pairs("train", spellings)
        sequence = sequence_from_datasets(train, class_names=names)
        return content(sequence.prepare(TINY, [0], BOTH))

    tidy = prepared((NAME,), False)
    assert tidy[0][0] == (NAME, OTHER)
    assert prepared(SPELLINGS, False) == prepared(SPELLINGS, True) == tidy


def test_folders_sessions_and_the_sequence_file_may_each_have_their_spelling(tmp_path):
    for split, folder in {"train": "tra\u200bin", "test": "test\xa0"}.items():
        for at, (pixels, name) in enumerate(pairs(split, SPELLINGS)):
            day = ("day 1", "day\xa01")[at % 2]
            write(tmp_path / "pets" / day / folder / name / f"{at}.png", encoded(pixels))
    keys = (
        "source: pets\nlevels: session/split/class\nsessions: [day  1]\n"
        'tasks: [["cafe\\u0301\\_au-lait", café  aux]]'
    )
    (task,) = sequence_of(tmp_path, keys).prepare(TINY, [0], BOTH).summary()
    assert (task.classes, task.train + task.validation, task.test) == ((NAME, OTHER), 24, 24)


def test_sessions_that_differ_in_the_case_of_a_class_are_refused(tmp_path):
    for folder in ("s1/cat", "s1/dog", "s2/Cat", "s2/dog"):
        write(tmp_path / "pets" / folder / "0.png", b"")
    with pytest.raises(InputError, match="has the labels 'cat' and 'Cat'"):
        prepare(tmp_path, keys="levels: session/class")


def test_shared_labels_overlook_the_spelling(tmp_path):
    for source, spelling in zip("ab", SPELLINGS[1:], strict=False):
        (tmp_path / source).mkdir()
        as_npz(tmp_path / source, "train", (spelling,))
    tasks = "tasks: [{source: a}, {source: b}]"
    assert sequence_of(tmp_path, f"shared_labels: true\n{tasks}").labels() == [(0, 1)] * 2
    with pytest.raises(InputError, match="a different label to each"):
        sequence_of(tmp_path, f"labels: [x y, x\xa0y]\n{tasks}")


def test_a_name_that_a_list_repeats_exactly_is_two_classes():
    train = [(noise(at), at % 4) for at in range(40)]
    sequence = sequence_from_datasets(train, class_names=["crane", "crane", " ", "\t"])
    (task,) = sequence.prepare(TINY, [0]).summary()
    assert task.classes == ("crane", "crane (1)", "' '", r"'\t'")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("sea lion", "sealion"),
        ("sea lion", "sea_lion"),
        ("a", "A"),
        ("resume", "résumé"),
        ("x2", "x²"),
        ("\u0646\u0627\u0645\u0647\u200c\u0627\u06cc", "\u0646\u0627\u0645\u0647\u0627\u06cc"),
        ("\u0647\u200d", "\u0647"),
        ("\U0001f469\u200d\U0001f52c", "\U0001f469\U0001f52c"),
    ],
)
def test_names_that_look_different_stay_as_they_are(one, other):
    assert (plain(one), plain(other)) == (one, other)


def test_a_split_may_have_invisible_characters():
    assert [split_of(name) for name in ("\ufefftrain", "te\u200bst", "valid\xadation\xa0")] == [
        "train",
        "test",
        "validation",
    ]


def test_odd_spaces_in_the_names_of_files_do_not_change_their_order(tmp_path):
    for source, names in {"odd": ("a  z", "a b", "a\xa0a"), "plain": ("1", "2", "3")}.items():
        for label in "xy":
            for at, name in enumerate(names):
                write(tmp_path / source / label / f"{name}.png", encoded(noise(label, at)))
    assert content(prepare(tmp_path, "odd")) == content(prepare(tmp_path, "plain"))
