"""Models on Hugging Face, through its own client, from a server on loopback."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.commands import ROOT

FILES = {
    "lab/eyes": {
        "config.json": {"architecture": "resnet18"},
        "model.safetensors": "weights",
        "pytorch_model.bin": "a pickle",
        "modeling.py": "code",
    },
    "lab/words": {"config.json": {"vocab_size": 9}, "model.safetensors": "weights"},
    "lab/pickled": {"config.json": {"architecture": "resnet18"}, "pytorch_model.bin": "a pickle"},
}
FIRST, SECOND = "1" * 40, "2" * 40
FIND = """
import sys
from clmodels import InputError
from clmodels.pretrained.files import find_files
for name in sys.argv[1:]:
    try:
        print(*find_files(name))
    except InputError as error:
        print(error)
"""
FIND_BY_COMMIT = """
import sys
from clmodels.pretrained.files import WEIGHTS, commit_of, find_files
for commit in sys.argv[1:]:
    files = find_files("lab/eyes", commit or None)
    print(commit_of("lab/eyes", files), files[WEIGHTS].read_text())
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        found = re.fullmatch(r"/(\w+/\w+)/resolve/(\w+)/(.+)", self.path.partition("?")[0])
        if not found:
            return self.send_error(404)
        model, revision, name = found.groups()
        commits = self.server.commits
        commit = commits[-1] if revision == "main" else revision
        self.server.asked.append(f"{model}/{name}")
        content = FILES.get(model, {}).get(name, "")
        body = json.dumps(f"weights of {commit}" if content == "weights" else content).encode()
        if commit not in commits:
            self.send_response(404)
            self.send_header("X-Error-Code", "RevisionNotFound")
        elif name in FILES.get(model, ()):
            self.send_response(200)
        elif model in FILES:
            self.send_response(404)
            self.send_header("X-Error-Code", "EntryNotFound")
        else:
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo" if "gated" in model else "RepoNotFound")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.command == "GET" and self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.home, server.asked, server.commits = tmp_path, [], [FIRST]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def find(hub, *models, script=FIND):
    """In a process of its own, because the client reads its address when it is imported."""
    variables = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(hub.home)}
    variables |= {"no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", script, *models]
    return subprocess.check_output(command, cwd=ROOT, env=variables, text=True).splitlines()


def test_only_the_configuration_and_the_safe_weights_are_fetched_and_only_once(hub):
    assert find(hub, "lab/eyes") == ["config.json model.safetensors"]
    assert set(hub.asked) == {"lab/eyes/config.json", "lab/eyes/model.safetensors"}
    hub.asked.clear()
    assert find(hub, "lab/eyes") == ["config.json model.safetensors"]
    assert hub.asked == []


def test_a_commit_gives_its_own_files_after_main_has_moved_and_main_stands_in_for_a_lost_one(hub):
    hub.commits.append(SECOND)
    found = find(hub, "", FIRST, "3" * 40, script=FIND_BY_COMMIT)
    assert found == [f'{commit} "weights of {commit}"' for commit in (SECOND, FIRST, SECOND)]


def test_each_refusal_names_the_way_out(hub):
    names = "lab/eyse", "lab/ey es", "lab/gated", "lab/words", "lab/pickled"
    misspelt, malformed, gated, words, pickled = find(hub, *names)
    assert "Check its spelling" in misspelt
    assert "Check its spelling" in malformed
    assert re.search("gated. Ask for access at https://huggingface.co/lab/gated.*auth login", gated)
    assert "not a model for images. Choose one that is" in words
    assert "has no model.safetensors" in pickled
    assert not {"lab/words/model.safetensors", "lab/pickled/pytorch_model.bin"} & set(hub.asked)


@pytest.mark.slow  # the client tries again for half a minute
def test_without_a_network_it_says_how_to_bring_the_model(hub):
    hub.shutdown()
    hub.server_close()
    (message,) = find(hub, "lab/eyes")
    assert "hf download lab/eyes --local-dir FOLDER" in message
