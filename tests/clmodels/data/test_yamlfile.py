import pytest

from clmodels.errors import InputError
from clmodels.files.yamlfile import read_yaml

TEXT = "strength: 1e7\nclasses: [no, 01, 2024-01-01, café]\nempty:\n"
CONTENT = {"strength": "1e7", "classes": ["no", "01", "2024-01-01", "café"], "empty": ""}
BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_scalars_stay_text_in_any_encoding(tmp_path, encoding, newline):
    (tmp_path / "a.yaml").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_yaml(tmp_path / "a.yaml") == CONTENT


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n"])
def test_an_empty_file_is_an_empty_mapping(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    assert read_yaml(tmp_path / "a.yaml") == {}


def test_a_key_with_null_has_an_empty_value_and_other_nulls_stay_text(tmp_path):
    (tmp_path / "a.yaml").write_text("a: null\nb: ~\nc: 'null'\nd: [null]\nnull: x\n")
    expected = {"a": "", "b": "", "c": "null", "d": ["null"], "null": "x"}
    assert read_yaml(tmp_path / "a.yaml") == expected


def test_aliases_are_copies_and_own_keys_beat_merged_ones(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &a {x: 1, y: [2]}\nb: {x: 3, <<: *a}\n")
    content = read_yaml(tmp_path / "a.yaml")
    assert content["b"] == {"x": "3", "y": ["2"]}
    assert content["b"]["y"] is not content["a"]["y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", "line 3: the key 'a' repeats line 1"),
        ("a:\n\tb: 1\n", "line 2: .*tabs"),
        ('a: 1\nb: "C:\\Users\\data"\n', "line 2: a backslash"),
        ("a:\xa01\nb: 2\n", "line 2: .*no-break space"),
        ("a: [1, 2\nb: 3\n", "line 2: this is not valid YAML"),
        ("a: 1\n---\nb: 2\n", "line 2: .*single document"),
        ("a: 1\nb: \x01\n", "line 2: remove the control character"),
        ("a: !!python/object/apply:print [1]\n", "line 1: the tag"),
        ("? [a]\n: 1\n", "line 1: a key must be a plain name"),
        ("a: &a [*a]\n", "32 levels"),
        pytest.param("[" * 40 + "]" * 40, "32 levels", id="deep"),
        pytest.param("[" * 100_000, "nest", id="very deep"),
        pytest.param(BOMB, "200,000 values", id="bomb"),
        pytest.param("#" * (2**20 + 1), "limit of 1 MiB", id="large"),
        ("a: 1\0\0\0 and more text", "not a text file"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=f"bad.yaml.*{message}"):
        read_yaml(tmp_path / "bad.yaml")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Can't read .*gone\.yaml"):
        read_yaml(tmp_path / "gone.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["café", "ñandú", "émeu", "œuf", "€", "ÄÖÜ", "°", "½"])
def test_a_short_file_with_an_accent_is_not_taken_for_another_script(tmp_path, name, encoding):
    for text, content in ((f"a: {name}\n", {"a": name}), (f"# {name}\n", {})):
        (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
        assert read_yaml(tmp_path / "a.yaml") == content


def test_utf_8_that_looks_untidy_is_still_utf_8(tmp_path):
    (tmp_path / "a.yaml").write_bytes(("- 猫/1.png;猫\n" * 50).encode())
    assert read_yaml(tmp_path / "a.yaml") == ["猫/1.png;猫"] * 50


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_another_encoding_is_refused_with_the_fix(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes(TEXT.encode(encoding))
    with pytest.raises(InputError, match=r"a\.yaml is not a text file in .* Save it as UTF-8"):
        read_yaml(tmp_path / "a.yaml")
