"""Names, options, protocols and search spaces: what is accepted, and how the rest is refused."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest

import clmodels
from clmodels import InputError, Method, get_protocol, option
from clmodels.files.yamlfile import read_yaml
from clmodels.methods import find_parts, make_method, method_names, thesis_strength
from clmodels.options import options_of
from clmodels.protocol import PROTOCOLS
from tests.clmodels.helpers import method, spy

ROOT = Path(__file__).parents[3]
QUICK = get_protocol("quick")


@dataclass
class MyHTTPMethod(Method):
    rate: float = option(1.0, "", above=0, at_most=1e8)
    count: int | None = option(3, "", at_least=1, none_means="all")
    on: bool = option(False, "")
    kind: Literal["per-head", "joint"] = option("joint", "")
    widths: tuple[int, ...] = option((1,), "")


def test_options_are_read_from_text():
    found = MyHTTPMethod(rate=" 1e7", count="ALL", on="yes", kind="Per_Head", widths="1e2, 4")
    assert found == MyHTTPMethod(1e7, None, True, "per-head", (100, 4))
    assert found.name == "my-http-method"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(
            ({"rate": bad}, "above 0, at most 100000000")
            for bad in (0, 1e9, "nan", "x", None, True)
        ),
        ({"count": 1.5}, "count=1.5 is not allowed: it must be a whole number, at least 1, or all"),
        ({"on": 2}, "true or false"),
        ({"kind": "join"}, "Did you mean 'joint'"),
        ({"widths": "4,x"}, "a list, each a whole number"),
    ],
)
def test_an_impossible_value_gets_its_range(given, message):
    with pytest.raises(InputError, match=message):
        MyHTTPMethod(**given)


def test_names_combine_and_options_reach_their_part():
    lwf, replay = make_method("LwF + Replay", {"Replay.Budget": "5"}, QUICK).parts
    assert (lwf.name, replay.name, replay.budget) == ("lwf", "replay", 5)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ewc+ewc", {}, "it has ewc twice"),
        ("vanilla+ewc", {}, "training without any method"),
        ("replay+der", {}, "both keep a memory"),
        ("pre-us+pre-s-v1", {}, "both pre-train the backbone"),
        ("activations-average+class-separation", {}, "both give each unit its importance"),
        ("ewc+", {}, "name is missing"),
        ("ecw", {}, "Did you mean 'ewc'"),
        ("ewc", {"ewc.strenght": 1}, "Did you mean 'ewc.strength'"),
        ("ewc", {"ewc.strength": 1, "EWC.strength": 2}, "given twice"),
        ("ewc", {"ewc.strength": -1}, "at least 0"),
        ("pathlib:Path", {}, "subclass of clmodels.Method"),
    ],
)
def test_refusals(name, options, message):
    with pytest.raises(InputError, match=message):
        make_method(name, options, QUICK)


def test_two_classification_losses_are_refused():
    with pytest.raises(InputError, match="both replace the classification loss"):
        method("open-set") + spy(task_loss=lambda lesson, batch: None)


def test_a_users_method_may_have_the_name_of_one_of_ours(tmp_path):
    (tmp_path / "mine.py").write_text("from clmodels import Method\nclass EWC(Method): pass\n")
    (own,), (ours,) = find_parts(f"{tmp_path}/mine.py:EWC"), find_parts("ewc")
    assert (own.name, own.is_built_in(), ours.is_built_in()) == ("ewc", False, True)
    with pytest.raises(InputError, match="ewc"):
        find_parts(f"{tmp_path}/mine.py:EWC+ewc")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("class Mine(Method):\n    strength: float = option(1.0, '')", "Put @dataclass above"),
        ("class Mine(Method):\n    name = 'a.b'", "letters, digits and hyphens"),
        ("1 / 0", r"ZeroDivisionError.*\(mine.py, line 2\)"),
        ("def (", r"SyntaxError.*line 2"),
        ("class Mein(Method): pass", "Did you mean 'Mein'"),
    ],
)
def test_mistakes_in_a_users_file_are_named(code, message, tmp_path):
    (tmp_path / "mine.py").write_text(f"from clmodels import Method, option\n{code}\n")
    with pytest.raises(InputError, match=message):
        find_parts(f"{tmp_path}/mine.py:Mine")


def test_a_users_file_may_lie_anywhere_and_is_read_again_once_edited(tmp_path):
    file = tmp_path / "c++ and more" / "mine.py"
    file.parent.mkdir()
    for name in ("before", "after"):
        file.write_text(f"import clmodels\nclass Mine(clmodels.Method):\n    name = {name!r}\n")
        assert [part.name for part in find_parts(f"l2+{file}:Mine+lwf")] == ["l2", name, "lwf"]


def test_protocols():
    def row(protocol):
        names = "filters dense activation steps warmup_steps batch_size learning_rate train_images"
        return tuple(getattr(protocol, name) for name in names.split())

    assert {name: row(each) for name, each in PROTOCOLS.items() if each.scenario == "task"} == {
        "quick": (16, (128, 64), "leaky-relu", 100, 0, 32, 3e-4, 100),
        "thesis": (128, (1024, 256), "leaky-relu", 400, 0, 100, 1e-4, 100),
        "thesis-relu": (128, (1024, 256), "relu", 400, 0, 100, 1e-4, 100),
        "thesis-single-head": (128, (1024, 128), "leaky-relu", 700, 100, 100, 1e-4, 100),
    }
    assert get_protocol("thesis-relu", "c100-2").steps == 200
    assert get_protocol("thesis", "diverse-2").test_images == 100


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"warmup_steps": 101}, r"at most protocol.steps \(100\)"),
        ({"channels": 2}, "1 or 3"),
        ({"dense": ""}, "at least one width"),
        ({"step": 5}, "Did you mean 'protocol.steps'"),
    ],
)
def test_an_impossible_protocol_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        QUICK.replace(**fields)


def test_the_thesis_strengths():
    def strength(name, protocol="thesis"):
        return thesis_strength(find_parts(name)[0], get_protocol(protocol))

    expected = {"l2": 1e3, "ewc": 1e7, "rwalk": 1, "lwf": 1, "aux-us": 1e3, "aux-s": 1e-3}
    expected |= {"activations-average": 10, "class-separation": 1, "si": None, "vanilla": None}
    assert {name: strength(name) for name in expected} == expected
    assert (strength("l2", "thesis-relu"), strength("ewc", "quick")) == (1e4, 1e7)


@pytest.mark.parametrize("name", [name for name in method_names()[1:] if name != "cumulative"])
def test_each_search_space_holds_every_protocols_default(name):
    space = read_yaml(ROOT / "search_spaces" / f"{name}.yaml")
    options = options_of(find_parts(name)[0])
    assert space["strength"]["scale"] == "log"
    for key, bounds in space.items():
        parse = options[key].parse
        for default in map(options[key].default_for, PROTOCOLS):
            if "choices" in bounds:
                assert default in map(parse, bounds["choices"])
            else:
                assert parse(bounds["low"]) <= default <= parse(bounds["high"])


def test_listing_methods_does_not_load_pytorch():
    code = "import sys, clmodels.methods as m; m.method_names(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_every_public_name_exists():
    assert [getattr(clmodels, name).__name__ for name in clmodels.__all__] == clmodels.__all__
