import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clmodels import InputError
from clmodels.data.catalogue import SETS
from tests.clmodels.data.samples import (
    content,
    encoded,
    prepare,
    samples,
    sequence_of,
    write,
    write_parquet,
)


@pytest.mark.parametrize(("image", "label"), [("image", "label"), ("img", "fine_label")])
def test_the_hugging_face_layout(tmp_path, clean, image, label):
    for split in ("train", "test"):
        write_parquet(tmp_path / f"pets/{split}.parquet", samples(split), image=image, label=label)
    assert content(prepare(tmp_path)) == clean


@pytest.mark.parametrize("name", ["data/{}-{:05}-of-00014.parquet", "{}/{}.parquet"])
def test_shards_and_row_groups(tmp_path, clean, name):
    for split in ("train", "test"):
        for at in range(14):
            shard = samples(split)[3 * at : 3 * at + 3]
            write_parquet(tmp_path / "pets" / name.format(split, at), shard, row_group_size=2)
    write(tmp_path / "pets/data/._train-00000-of-00014.parquet", "litter")
    assert content(prepare(tmp_path)) == clean


def test_plain_bytes_and_names_in_two_files(tmp_path, clean):
    for split, file in (("train", "a.parquet"), ("test", "b.parquet")):
        rows = [{"Image": encoded(pixels), "Label": name} for pixels, name in samples(split)]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / file)
    assert content(prepare(tmp_path, "{train: a.parquet, test: b.parquet}")) == clean


def test_a_part_of_a_larger_set_has_the_classes_that_it_holds(tmp_path):
    write_parquet(tmp_path / "part.parquet", samples(classes=["bee", "dog"]))
    assert [row.classes for row in prepare(tmp_path, "part.parquet").summary()] == [("bee", "dog")]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"picture": [b""], "label": [0]}, "no column `image` or `img`, only picture"),
        ({"image": [b""], "label": [0.5]}, "must be integers or names"),
        ({"image": [b""], "label": [[0, 1]]}, "must be integers or names"),
        (
            {"image": [{"path": "a.png"}] * 20, "label": [0, 1] * 10},
            "does not contain the image itself",
        ),
        ({"image": [b"text"] * 20, "label": [0, 1] * 10}, "is a broken image"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, columns, message):
    pq.write_table(pa.table(columns), tmp_path / "bad.parquet")
    with pytest.raises(InputError, match=f"bad.parquet.*{message}"):
        prepare(tmp_path, "bad.parquet")


def test_a_cut_file_is_named(tmp_path):
    write_parquet(tmp_path / "cut.parquet", samples())
    write(tmp_path / "cut.parquet", (tmp_path / "cut.parquet").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cut\.parquet can't be read as Parquet"):
        prepare(tmp_path, "cut.parquet")


def test_two_sets_in_a_folder_are_not_mixed(tmp_path):
    for name in ("large", "small"):
        write_parquet(tmp_path / f"pets/{name}/train.parquet", samples())
    with pytest.raises(InputError, match=r"several data sets \(large, small\)"):
        prepare(tmp_path)


@pytest.mark.parametrize("source", ["svhn", "clones/svhn"])
def test_a_clone_of_hugging_face_s_svhn_gives_its_cropped_digits(tmp_path, source):
    for split in ("train", "test", "extra"):
        pairs, shard = samples(split, SETS["svhn"], 2), f"{split}-00000-of-00001.parquet"
        write_parquet(tmp_path / "plain/svhn" / shard, pairs, SETS["svhn"])
        write_parquet(tmp_path / "clones/svhn/cropped_digits" / shard, pairs, SETS["svhn"])
        write(tmp_path / "clones/svhn/full_numbers" / shard, "a Git LFS pointer")
    text = "source: {}\nclasses_per_task: 5"
    expected = sequence_of(tmp_path, text.format("svhn"), tmp_path / "plain")
    clone = sequence_of(tmp_path, text.format(source), tmp_path / "clones")
    assert clone.fingerprint() == expected.fingerprint()
