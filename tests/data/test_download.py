"""Downloads, from a server on loopback that misbehaves."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from torchvision import datasets

from clmodels import InputError
from clmodels.data import load_sequence
from clmodels.data.sources import download
from tests.data.official_files import WRITERS, write_official
from tests.data.samples import sequence_of, write

IMAGES = "train-images-idx3-ubyte.gz"


class Handler(BaseHTTPRequestHandler):
    """Serves the files under the server's `root`, once its `faults` have been used up."""

    def do_GET(self):
        server, file = self.server, self.server.root / self.path[1:]
        if not file.is_file():
            return self.send_error(404)
        server.served.append(file.name)
        fault = server.faults.pop(0) if server.faults else None
        if fault == "silence":
            return server.closing.wait()
        if isinstance(fault, int):
            return self.send_error(fault)
        body = b"<html>Please sign in</html>" if fault == "wrong file" else file.read_bytes()
        self.send_response(200)
        if fault != "cut, no length":
            self.send_header("Content-Length", str(len(body)))
        if file.suffix == ".gz" and "gzip" in self.headers["Accept-Encoding"]:
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(body if fault in (None, "wrong file") else body[: len(body) // 2])
        return fault == "stall" and server.closing.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.url = tmp_path / "served", f"http://127.0.0.1:{server.server_port}"
        server.faults, server.served, server.closing = [], [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("CLMODELS_MIRROR", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def kmnist(server, monkeypatch):
    return write_official("kmnist", server.root, monkeypatch)


@pytest.fixture
def data(tmp_path):
    return tmp_path / "new" / "data"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(download, "STALL_SECONDS", 0.3)


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def as_served(files):
    return {file.name: file.read_bytes() for file in files}


@pytest.mark.parametrize("name", WRITERS)
def test_a_missing_set_is_fetched_once(server, data, tmp_path, monkeypatch, capsys, name):
    files = write_official(name, server.root, monkeypatch)
    text = f"source: {name}\nclasses_per_task: 5"
    expected = sequence_of(tmp_path, text, server.root).fingerprint()
    for _ in range(2):
        assert sequence_of(tmp_path, text, data).fingerprint() == expected
    assert sorted(server.served) == sorted(file.name for file in files)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert f"Downloading {server.url}" in printed.err


FAULTS = {
    "stall": "stalled",
    "silence": "stalled",
    "cut": "broke off",
    "cut, no length": "sent another file",
    "wrong file": "sent another file",
    503: "answered 503",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_outlasted(server, kmnist, data, impatient, capsys, fault):
    server.faults = [fault] * 2
    load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist)
    assert capsys.readouterr().err.count(f"{IMAGES} {FAULTS[fault]}") >= 2


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_is_named_and_leaves_nothing(server, kmnist, data, impatient, fault):
    server.faults = [fault] * 9
    with pytest.raises(InputError, match=f"{server.url}/KMNIST/raw/{IMAGES} {FAULTS[fault]}"):
        load_sequence("k-2", data)
    assert server.served == [IMAGES] * 3
    assert not data.parent.exists()


def test_what_has_arrived_is_kept_and_only_the_rest_asked_for(server, kmnist, data):
    server.faults = [None, None, 403]
    with pytest.raises(InputError, match="answered 403") as error:
        load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist[:2])
    listed = [line.split()[-1] for line in str(error.value).splitlines() if "MD5" in line]
    assert listed == [str(data / "KMNIST/raw" / file.name) for file in kmnist[2:]]
    load_sequence("k-2", data)
    assert server.served[3:] == [file.name for file in kmnist[2:]]


def test_mirrors_are_tried_in_turn_and_may_be_flat(server, kmnist, data, monkeypatch):
    mirrors = f"http://127.0.0.1:9, nonsense, {server.url}/KMNIST/raw/"
    monkeypatch.setenv("CLMODELS_MIRROR", mirrors)
    load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist)


def test_without_a_mirror_the_address_is_torchvision_s(server, kmnist, data, monkeypatch):
    monkeypatch.setattr(datasets.KMNIST, "mirrors", [f"{server.url}/KMNIST/raw/"])
    monkeypatch.delenv("CLMODELS_MIRROR")
    load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist)


def test_with_no_network_one_message_says_where_it_looked_and_what_to_do(data, monkeypatch):
    monkeypatch.setattr(download.time, "sleep", lambda pause: pause and pytest.fail("It waited."))
    with pytest.raises(InputError) as error:
        load_sequence("c10-k-2", data)
    for words in (
        "cifar10 is missing",
        "kmnist is missing",
        str(data / "cifar10" / "train.parquet"),
        str(data / "KMNIST" / "raw"),
        "can't be reached",
        f"{datasets.CIFAR10.url} (MD5 {datasets.CIFAR10.tgz_md5}) to {data}",
        "CLMODELS_MIRROR",
        "seq=digits-2",
    ):
        assert words in str(error.value)
    assert not data.parent.exists()


def test_an_archive_put_there_by_hand_is_checked_and_unpacked(server, data, monkeypatch):
    (archive,) = write_official("cifar10", server.root, monkeypatch)
    write(data / archive.name, archive.read_bytes()[:-1])
    with pytest.raises(InputError, match=f"{archive.name} is not the official file"):
        load_sequence("c10-2", data)
    shutil.copy(archive, data)
    assert len(load_sequence("c10-2", data)) == 5
    assert server.served == []


def test_a_folder_that_can_t_be_written_is_named(kmnist, tmp_path):
    with pytest.raises(InputError, match=r"can't write there.*a file"):
        load_sequence("k-2", write(tmp_path / "a file", ""))


def test_an_interrupted_download_leaves_nothing(kmnist, data, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(download._Progress, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        load_sequence("k-2", data)
    assert not data.parent.exists()


def test_what_a_killed_process_left_is_removed_but_not_a_living_one_s(kmnist, data):
    killed, living = (write(data / f"KMNIST/raw/.{IMAGES}.{n}.partial", "half") for n in "ab")
    os.utime(killed, (0, 0))
    load_sequence("k-2", data)
    assert (killed.exists(), living.exists()) == (False, True)


def test_two_downloads_at_once(kmnist, data):
    with ThreadPoolExecutor(2) as threads:
        one, other = threads.map(lambda _: load_sequence("k-2", data).fingerprint(), range(2))
    assert one == other
    assert files_in(data) == as_served(kmnist)


def test_the_real_files_pass_the_official_checksums(originals, server, data):
    server.root = originals
    write(data / "KMNIST/raw/train-images-idx3-ubyte", "stands in for the largest")
    with pytest.raises(InputError, match="train-images-idx3-ubyte is cut short"):
        load_sequence("k-2", data)
    assert as_served(data.rglob("*.gz")) == files_in(originals / "KMNIST")
