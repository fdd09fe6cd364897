"""Hugging Face data sets, through its own client, from a server on loopback."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from clmodels import InputError
from clmodels.data.sequence_spec import HubAddress
from clmodels.data.sequencefile import read_spec
from tests.clmodels.data.samples import content, prepare, samples, write, write_parquet
from tests.clmodels.data.test_metadata import write_set
from tests.commands import run

COMMIT = "1" * 40


class Hub(BaseHTTPRequestHandler):
    """Serves the server's `root` as the data set lab/pets."""

    def do_GET(self):
        root, path = self.server.root, self.path.partition("?")[0]
        names = [file.relative_to(root).as_posix() for file in root.rglob("*") if file.is_file()]
        if found := re.fullmatch(r"/datasets/lab/pets/resolve/\w+/(.+)", path):
            self.server.served.add(found[1])
            body = (root / found[1]).read_bytes()
        elif path.startswith("/api/datasets/lab/pets/tree/"):
            sizes = {name: (root / name).stat().st_size for name in names}
            tree = [{"type": "file", "path": n, "size": sizes[n], "oid": COMMIT} for n in names]
            body = json.dumps(tree).encode()
        elif path.startswith("/api/datasets/lab/pets"):
            files = [{"rfilename": name} for name in names]
            body = json.dumps({"id": "lab/pets", "sha": COMMIT, "siblings": files}).encode()
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.command == "GET" and self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def clone(tmp_path):
    for split in ("train", "test"):
        write_parquet(tmp_path / f"clone/data/{split}-00000-of-00001.parquet", samples(split))
    write(tmp_path / "clone/pets.py", "raise SystemExit")
    return tmp_path / "clone"


@pytest.fixture
def hub(clone):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.served = clone, set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def preview(source, hub, status=0, **variables):
    """In a process of its own, because the client reads its address when it is imported."""
    folder = hub.root.parent
    write(folder / "seq.yaml", f"source: {source}\nclasses_per_task: 2\ntrain_images: all")
    variables |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(folder / "cache"),
        "no_proxy": "127.0.0.1",
    }
    keys = ["seq=seq.yaml", "protocol=quick"]
    return run("preview", *keys, cwd=folder, env=variables, status=status)


@pytest.mark.slow
def test_an_id_is_downloaded_without_its_scripts_and_then_serves_offline(hub):
    printed = preview("lab/pets", hub).stdout
    assert re.search(r"pets/2 +pets +cat, dog +16 +4 +20", printed)
    assert hub.served == {f"data/{split}-00000-of-00001.parquet" for split in ("train", "test")}
    assert preview("hf://datasets/lab/pets", hub, HF_HUB_OFFLINE="1").stdout == printed


@pytest.mark.slow
def test_an_unknown_id_is_explained(hub):
    assert "Can't download the data set lab/cats" in preview("lab/cats", hub, status=2).stderr


@pytest.fixture
def online(hub, tmp_path, monkeypatch):
    """Points this process's client at the server. Returns the data set's folder in its cache."""
    address = f"http://127.0.0.1:{hub.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache/datasets--lab--pets"


@pytest.mark.parametrize("listed", [True, False])
def test_half_a_download_is_refused_offline_and_completed_online(
    online, tmp_path, clean, monkeypatch, listed
):
    prepare(tmp_path, "lab/pets")
    next(online.rglob("test-*.parquet")).unlink()
    if not listed:  # as older clients leave it, and programs that fetch single files
        shutil.rmtree(online / "trees")
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(InputError, match=r"earlier download of lab/pets .*incomplete"):
            prepare(tmp_path, "lab/pets")
    assert content(prepare(tmp_path, "lab/pets")) == clean


def test_an_image_folder_is_downloaded_with_its_labels(online, hub, tmp_path, clean):
    write_set(hub.root / "photos", "metadata.jsonl", "{split}/part{half}/{at}.Png")
    with pytest.raises(InputError, match=r"metadata\.jsonl gives the images other classes"):
        prepare(tmp_path, "hf://datasets/lab/pets/photos/train")
    assert content(prepare(tmp_path, "hf://datasets/lab/pets/photos")) == clean


def test_a_clone_is_read_and_one_without_its_large_files_is_explained(clone, clean):
    assert content(prepare(clone.parent, "clone")) == clean
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    write(clone / "data/test-00000-of-00001.parquet", pointer)
    with pytest.raises(InputError, match="git lfs pull"):
        prepare(clone.parent, "clone")


def location(folder, source):
    seq = write(folder / "seq.yaml", f"source: {source}\nclasses_per_task: 2")
    return read_spec(seq).entries[0].source


@pytest.mark.parametrize(
    ("source", "revision", "inside"),
    [
        ("lab/pets", None, ""),
        ("hf://datasets/lab/pets@v1.0/small", "v1.0", "small"),
        ("hf://datasets/lab/pets@refs/convert/parquet/default", "refs/convert/parquet", "default"),
        ("https://huggingface.co/datasets/lab/pets/tree/main/a/b", "main", "a/b"),
    ],
)
def test_an_address_as_people_write_it(tmp_path, source, revision, inside):
    assert location(tmp_path, source) == HubAddress("lab/pets", revision, inside)


@pytest.mark.parametrize("source", ["pets/trian", "pest/train", "tables/labels.csv"])
def test_a_mistyped_path_is_not_taken_for_an_id(pets, source):
    assert location(pets.parent, "pets/train") == pets / "train"
    with pytest.raises(InputError, match="does not exist"):
        location(pets.parent, source)
