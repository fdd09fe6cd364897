"""A user's own methods and networks, from their folders to a worker that can't see those."""

import re
import shutil
import sys

import pandas as pd
import pytest
import torch

from clmodels import InputError
from clmodels.own_code import load_object
from clmodels.protocol import get_protocol
from sweep.plan.job import Job
from sweep.plan.own_code import copy_of
from sweep.store.records import digest
from sweep.worker import own_files
from sweep.worker.own_code import CodeBundle, collect, require_same_files
from sweep.worker.training import Worker
from tests.sweep.in_process import drive, plan

TINY = ["seq=digits-2", "protocol.steps=1", "protocol.image_size=8", "protocol.channels=1"]
TINY += ["protocol.filters=2", "tune_tasks=2", "trials=1", "seeds=1", "confirm=0"]
TINY += ["device=cpu"]
QUICK = get_protocol("quick").replace(image_size=8, channels=1)

METHOD = """\
import clmodels
import utils
from parts.owner import NAME

class Mine(clmodels.Method):
    name = "{name}"

    def before_task(self, lesson):
        import late
        from parts import later
        assert {{utils.NAME, NAME, late.NAME, late.utils.NAME, later.NAME}} == {{self.name}}
"""
NETWORK = """\
import json
from pathlib import Path
import torch
from torch import nn
HERE = Path(__file__).parent
{top}
def core():
    layer = nn.Linear(64, 4)
    {body}
    return nn.Sequential(nn.Flatten(), layer)
"""


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write_method(folder, name, file="method.py"):
    helpers = dict.fromkeys(["utils.py", "parts/owner.py", "parts/later.py"], f"NAME = {name!r}\n")
    late = f"import utils\nNAME = {name!r}\n"
    write(folder, {file: METHOD.format(name=name), "late.py": late, **helpers})
    return f"{folder / file}:Mine"


def write_network(folder, body="pass", top=""):
    write(folder, {"net.py": NETWORK.format(top=top, body=body), "size.json": "4"})
    torch.save(torch.nn.Linear(64, 4).state_dict(), folder / "start.pt")
    return f"{folder / 'net.py'}:core"


def train_elsewhere(folder, *keys):
    """Plan a sweep, and train it from the job's JSON after the user's folder is gone."""
    job = Job.model_validate_json(plan(*TINY, *keys).model_dump_json())
    shutil.rmtree(folder)
    runs = drive(job, Worker).results.runs.values()
    assert [run.error for run in runs if run.verdict != "complete"] == []
    return {run.spec.method for run in runs} - {None}


def test_each_folder_has_its_own_helpers_in_one_process(here):
    methods = [load_object(write_method(here / name, name)) for name in ("first", "second")]
    for method in methods * 2:
        assert method.name == method.before_task.__globals__["utils"].NAME
        method().before_task(None)


def test_each_folder_has_its_own_helpers_on_a_worker(here):
    first, second = (write_method(here / "code" / name, name) for name in ("first", "second"))
    methods = {first, second, f"{first}+{second}"}
    assert train_elsewhere(here / "code", f"methods={','.join(methods)}") == methods


def test_modules_from_two_folders_have_their_own_helpers(here):
    for name in ("left", "right"):
        write_method(here / "code" / name, name, f"{name}_method.py")
        sys.path.append(str(here / "code" / name))
    methods = {"left_method:Mine", "right_method:Mine"}
    assert train_elsewhere(here / "code", f"methods={','.join(methods)}") == methods


def test_the_calling_program_keeps_its_own_module_of_that_name(here):
    write(here, {"program/tools.py": "OWNER = 'program'", "own/tools.py": "OWNER = 'own'"})
    write(here, {"own/code.py": "from tools import OWNER"})
    sys.path.insert(0, str(here / "program"))
    assert load_object("own/code.py:OWNER") == "own"
    assert __import__("tools").OWNER == "program"
    del sys.modules["tools"]


def test_a_method_and_a_network_from_one_folder_share_their_helpers(here):
    method = (
        "import clmodels, blocks\nclass Mine(clmodels.Method):\n"
        "    def before_task(self, lesson):\n"
        "        assert isinstance(lesson.network.core[1], blocks.Block)\n"
    )
    blocks = "from torch import nn\nclass Block(nn.Linear): pass\n"
    write(here / "code", {"mine.py": method, "blocks.py": blocks})
    network = write_network(here / "code", "layer = blocks.Block(64, 4)", "import blocks")
    keys = "methods=code/mine.py:Mine", f"protocol.network={network}"
    assert train_elsewhere(here / "code", *keys) == {"code/mine.py:Mine"}


def test_a_data_folder_does_not_hide_the_library_of_its_name(here):
    write(here, {"torch/notes.txt": "", "json/a.json": "1"})
    network = write_network(here)
    assert list(collect(network, QUICK.replace(network=network)).files) == ["net.py"]


@pytest.mark.parametrize("through_config", [False, True])
def test_a_plus_in_a_methods_path(here, through_config):
    write_method(here / "code/c++ and l2+ewc", "mine", "a+b.py")
    method = "l2+code/c++ and l2+ewc/a+b.py:Mine+lwf"
    write(here, {"code/sweep.yaml": f"methods: {method.replace('code/', '')}"})
    key = "config=code/sweep.yaml" if through_config else f"methods={method}"
    (trained,) = train_elsewhere(here / "code", key)
    assert trained.replace(f"{here}/", "") == method


@pytest.mark.parametrize(
    ("top", "body", "needed"),
    [
        ("", "layer.load_state_dict(torch.load(HERE / 'start.pt'))", "start.pt"),
        ("", "layer.load_state_dict(torch.load('code/net/start.pt'))", "start.pt"),
        ("SIZE = json.loads((HERE / 'size.json').read_text())", "pass", "size.json"),
        ("", "assert (HERE / '../above.txt').read_text()", "../above.txt"),
        ("", "assert (HERE.parent / 'above.txt').read_text()", "../above.txt"),
        ("", "import pyarrow.parquet as q; q.read_metadata(HERE / 'a.parquet')", "a.parquet"),
        ("FOLDER = HERE / 'deep'", "open(FOLDER / 'er' / 'a.txt').close()", "deep/er/a.txt"),
        ("import importlib; importlib.import_module('by' + 'name')", "pass", "byname.py"),
    ],
)
def test_files_that_a_network_reads_reach_the_worker(here, top, body, needed):
    folder = here / "code/net"
    network = write_network(folder, body, top)
    write(folder, {"../above.txt": "text", "byname.py": "", "deep/er/a.txt": ""})
    pd.DataFrame({"a": [1]}).to_parquet(folder / "a.parquet")
    assert list(collect(network, QUICK.replace(network=network)).beside) == [needed]
    keys = "methods=vanilla", f"protocol.network={network}"
    assert train_elsewhere(here / "code", *keys) == {"vanilla"}


def test_files_that_a_method_reads_at_its_start_or_declares_reach_the_worker(here):
    method = (
        "import clmodels, pathlib\nHERE = pathlib.Path(__file__).parent\n"
        "NEEDED_FILES = ['tasks']\nclass Mine(clmodels.Method):\n"
        "    def start(self, network, protocol): (HERE / 'start.txt').read_text()\n"
        "    def before_task(self, lesson): (HERE / f'tasks/{lesson.task}.txt').read_text()\n"
    )
    texts = dict.fromkeys(["start.txt", "tasks/0.txt", "tasks/1.txt"], "")
    write(here / "code", {"mine.py": method, "unused.txt": "", **texts})
    assert collect("code/mine.py:Mine").beside.keys() == texts.keys()
    assert train_elsewhere(here / "code", "methods=code/mine.py:Mine") == {"code/mine.py:Mine"}


def test_a_file_that_stayed_behind_is_named_with_the_fix(here):
    method = (
        "import clmodels, pathlib\nNEEDED_FILES = []\nclass Mine(clmodels.Method):\n"
        "    def before_task(self, lesson): open(pathlib.Path(__file__).with_suffix('.txt'))\n"
    )
    write(here, {"mine.py": method, "mine.txt": ""})
    runs = drive(plan(*TINY, "methods=mine.py:Mine"), Worker).results.runs.values()
    (error,) = (run.error for run in runs if run.error)
    assert "mine.txt was not sent" in error
    assert "NEEDED_FILES" in error.splitlines()[-1]


@pytest.mark.parametrize("place", ["HERE / 'start.pt'", "'{here}/start.pt'"])
def test_changed_weights_are_another_network(here, place):
    network = write_network(here, f"layer.load_state_dict(torch.load({place.format(here=here)}))")
    keys = [*TINY, "methods=vanilla", f"protocol.network={network}"]
    drive(plan(*keys))
    assert drive(plan(*keys)).trained == []
    torch.save(torch.nn.Linear(64, 4).state_dict(), here / "start.pt")
    with pytest.raises(InputError, match=r"network has changed in \S*start\.pt"):
        plan(*keys)


@pytest.mark.parametrize(
    ("name", "top", "body"),
    [
        ("table.txt", "open('{path}').close()", "pass"),
        (".cache/hub/model.pth", "import os; NEEDED_FILES = [os.environ['WEIGHTS']]", "pass"),
        ("b.pt", "FOLDER = Path('{path.parent}')", "open(FOLDER / 'b.pt').close()"),
        ("c.pt", "open(Path.home() / 'far/a/b/c' / 'c.pt').close()", "pass"),
        ("d.pt", "open(Path('~/far/a/b/c/d.pt').expanduser()).close()", "pass"),
        ("a.parquet", "import pyarrow.parquet as q", "q.read_metadata('{path}')"),
    ],
)
def test_a_file_at_an_absolute_path_is_hashed_and_not_sent(here, monkeypatch, name, top, body):
    path = here / "far/a/b/c" / name
    path.parent.mkdir(parents=True)
    monkeypatch.setenv("WEIGHTS", str(path))
    monkeypatch.setenv("HOME", str(here))
    network = write_network(here / "code/x/y", body.format(path=path), top.format(path=path))
    found = []
    for content in 1, 1, 2:
        pd.DataFrame({"a": [content]}).to_parquet(path)
        found.append(collect(network, QUICK.replace(network=network)))
    assert found[0].identity == found[1].identity != found[2].identity
    assert (found[0].beside, list(found[0].staying)) == ({}, [str(path)])
    require_same_files(network, copy_of(found[2]))
    with pytest.raises(InputError, match=f"{path.name}, which has changed"):
        require_same_files(network, copy_of(found[0]))


@pytest.mark.parametrize(
    "body",
    [
        "pass",
        "torch.save(layer.state_dict(), HERE / 'start.pt')",
        "print(1, file=(HERE / 'size.json').open('a+'))",
        "LOG = HERE / 'size.json'; open(LOG, mode='w').close()",
        "open('/proc/self/stat').close()",
        "(HERE / '.cache/weights').read_text()",
    ],
)
def test_code_that_reads_no_file_beside_it_keeps_the_identity_of_its_sources(here, body):
    network = write_network(here, body.format(here=here), "import helper")
    write(here, {"helper.py": "SIZE = 4\n", ".cache/weights": ""})
    sources = sorted((here / name).read_text() for name in ("net.py", "helper.py"))
    assert collect(network, QUICK.replace(network=network)).identity == digest(sources)


def sent_with(folder, code, files):
    write(folder, dict.fromkeys(files, ""))
    top = "import os\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
    write(folder, {"mine.py": f"{top}Mine = 1\n{code}\n"})
    return set(collect(f"{folder}/mine.py:Mine").beside)


@pytest.mark.parametrize(
    "path",
    [
        "os.path.join(os.path.dirname(__file__), 'w', 'a.pt')",
        "os.path.dirname(__file__) + '/w/a.pt'",
        "f'{HERE}/w/a.pt'",
        "'%s/w/a.pt' % HERE",
        "HERE.joinpath('w').with_name('w') / (NAME := 'a.pt')",
    ],
)
def test_a_path_may_be_put_together_in_any_usual_way(here, path):
    assert sent_with(here / "code", f"PATH = {path}", ["w/a.pt", "w/b.pt"]) == {"w/a.pt"}


def test_weights_that_a_configuration_names_are_sent_but_its_images_are_not(here):
    write(here / "code", {"net.yaml": "weights: w/a.pt\nexample: cat.png\n"})
    sent = sent_with(here / "code", "CONFIG = HERE / 'net.yaml'", ["w/a.pt", "cat.png"])
    assert sent == {"net.yaml", "w/a.pt"}


def test_what_only_lies_beside_the_code_is_not_sent_even_from_a_home_folder(here, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    private = [".env", ".ssh/id.txt", "credentials.json", "server.pem", "hf_token.txt"]
    others = ["notes.md", "sweep.yaml", "other.py", "runs/a/header.json", "data/cat/1.png", "todo"]
    code = (
        f"'notes.md'\nWORDS = {[*private, 'runs', 'data', 'cat', 'todo', 'other.py', '..', '/']}\n"
        "TOKENIZER = HERE / 'tokenizer.json'\n"
        "if __name__ == '__main__':\n    open('sweep.yaml')"
    )
    assert sent_with(here, code, [*private, *others, "tokenizer.json"]) == {"tokenizer.json"}


def test_a_file_of_the_same_name_further_away_is_not_sent(here):
    files = ["config.json", "../config.json", "../../config.json"]
    assert sent_with(here / "a/b", "CONFIG = HERE / 'config.json'", files) == {"config.json"}


def test_a_listed_folder_goes_without_its_hidden_files_and_environments(here):
    files = [".key", "w/a.pt", "w/.env", "w/.git/config", "w/venv/pyvenv.cfg"]
    assert sent_with(here, "NEEDED_FILES = ['w', '.key']", files) == {"w/a.pt", ".key"}


@pytest.mark.parametrize(
    "path",
    [
        "HERE / f'w/{size}.pt'",
        "HERE / 'w' / (size + '.pt')",
        "(HERE / 'w').glob('*')",
        "HERE / 'w'",
    ],
)
def test_a_computed_name_is_refused_with_the_line_that_settles_it(here, path):
    code = f"def load(size):\n    return {path}\n"
    with pytest.raises(InputError, match=r"may read w.* not name its files in full") as error:
        sent_with(here, code, ["w/18.pt"])
    line = re.search(r"NEEDED_FILES = \[.*?\]", str(error.value))[0]
    assert sent_with(here, code + line, []) == {"w/18.pt"}
    assert sent_with(here, code + "NEEDED_FILES = []", []) == set()


def test_results_from_another_handling_of_own_code_are_not_mixed_in(here, monkeypatch):
    mine, network = write_method(here / "code", "mine"), write_network(here)
    sweeps = {
        "mine: the handling of own methods has changed.*redo=mine ": [f"methods=l2,{mine}"],
        "own networks was 1": ["name=net", "methods=l2", f"protocol.network={network}"],
    }
    with monkeypatch.context() as earlier:
        earlier.setattr("clmodels.revisions.OWN_CODE", 1)
        for keys in sweeps.values():
            drive(plan(*TINY, *keys))
    for message, keys in sweeps.items():
        with pytest.raises(InputError, match=message):
            plan(*TINY, *keys)


def test_nothing_is_installed_outside_the_workers_folder(here):
    write(here, {"far.txt": "", "a/b/c/mine.py": "NEEDED_FILES = ['../../../far.txt']\nMine = 1"})
    CodeBundle(references={"mine": collect("a/b/c/mine.py:Mine")}).install(here / "node/worker")
    assert [path.name for path in (here / "node").iterdir()] == ["worker"]
    assert len(list((here / "node/worker").rglob("far.txt"))) == 1


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("NEEDED_FILES = ['start.pt', 'size.json']", r"at most .* The largest is \S+start\.pt"),
        ("WEIGHTS = HERE / 'start.pt'", r"The largest is \S+start\.pt.* absolute path"),
        ("NEEDED_FILES = ['gone.pt']", r"gone\.pt, which does not exist"),
        ("NEEDED_FILES = 'start.pt'", "must be a list"),
    ],
)
def test_files_that_cannot_be_sent_are_refused_before_the_launch(here, monkeypatch, top, message):
    monkeypatch.setattr(own_files, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match=message):
        plan(*TINY, "methods=vanilla", f"protocol.network={write_network(here, top=top)}")
