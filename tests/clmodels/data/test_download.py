"""Downloads, from a server on loopback that misbehaves."""

import gzip
import logging
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pooch
import pytest
from torchvision import datasets

from clmodels import InputError
from clmodels.data import load_sequence
from clmodels.data.sources import download, official
from tests.clmodels.data.official_files import WRITERS, write_official
from tests.clmodels.data.samples import sequence_of, write

IMAGES = "train-images-idx3-ubyte.gz"
PAGE = b"<html>Please sign in</html>"
PIECE = 4096  # what is sent before a connection breaks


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
        if fault == "redirect":
            self.send_response(302)
            self.send_header("Location", self.path)
            self.send_header("Content-Type", "text/html")
            return self.end_headers()
        body = PAGE if fault in ("wrong file", "page") else file.read_bytes()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        start = start if server.ranges and body is not PAGE else 0
        if start >= len(body):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        if fault == "page":
            self.send_header("Content-Type", "text/html")
        if fault != "cut, no length":
            self.send_header("Content-Length", str(len(body) - start))
        if file.suffix == ".gz" and "gzip" in self.headers["Accept-Encoding"]:
            self.send_header("Content-Encoding", "gzip")
        body = body[start:][: PIECE if fault in ("stall", "cut", "cut, no length") else None]
        server.sent += len(body)  # before the client can go on
        self.end_headers()
        self.wfile.write(body)
        return fault == "stall" and server.closing.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.url = tmp_path / "served", f"http://127.0.0.1:{server.server_port}"
        server.faults, server.served, server.closing = [], [], threading.Event()
        server.ranges, server.sent = True, 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("CLMODELS_MIRROR", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
        monkeypatch.setattr(download, "CHUNK_BYTES", PIECE // 4)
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
    monkeypatch.setattr(pooch.get_logger(), "handlers", [logging.StreamHandler()])  # to capsys
    for _ in range(2):
        assert sequence_of(tmp_path, text, data).fingerprint() == expected
    assert sorted(server.served) == sorted(file.name for file in files)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert f"from '{server.url}" in printed.err


FAULTS = {
    "stall": "stopped sending data",
    "silence": "stopped sending data",
    "cut": "closed the connection",
    "cut, no length": "sent a different file",
    "wrong file": "sent a different file",
    503: "answered with HTTP error 503",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_outlasted(server, kmnist, data, impatient, capsys, fault):
    server.faults = [fault] * 2
    load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist)
    assert capsys.readouterr().err.count(f"{IMAGES} {FAULTS[fault]}") >= 2


@pytest.mark.parametrize("fault", ["silence", "cut, no length", "wrong file", 503])
def test_a_lasting_fault_is_named_and_leaves_nothing(server, kmnist, data, impatient, fault):
    server.faults = [fault] * 9
    with pytest.raises(InputError, match=f"{server.url}/KMNIST/raw/{IMAGES} {FAULTS[fault]}"):
        load_sequence("k-2", data)
    assert server.served == [IMAGES] * 3
    assert not data.parent.exists()


def test_what_has_arrived_is_kept_and_only_the_rest_asked_for(server, kmnist, data):
    server.faults = [None, None, 403]
    with pytest.raises(InputError, match="HTTP error 403") as error:
        load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist[:2])
    listed = [line.split()[-1] for line in str(error.value).splitlines() if "MD5" in line]
    assert listed == [str(data / "KMNIST/raw" / file.name) for file in kmnist[2:]]
    load_sequence("k-2", data)
    assert server.served[3:] == [file.name for file in kmnist[2:]]


def test_mirrors_are_tried_in_turn_and_may_be_flat(server, kmnist, data, monkeypatch):
    own = f"http://127.0.0.1:9, nonsense, {server.url}/KMNIST/raw/"
    monkeypatch.setenv("CLMODELS_MIRROR", own)
    load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist)


@pytest.fixture
def hub(server, monkeypatch):
    """With no mirror of the user's, every built-in address leads to the test's server."""
    monkeypatch.delenv("CLMODELS_MIRROR")
    monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/hub/")
    for name, folders in download.MIRRORS.items():
        local = [folder.replace("https://", f"{server.url}/") for folder in folders]
        monkeypatch.setitem(download.MIRRORS, name, local)
    published = official.published

    def at_the_server(name):
        known = published(name)
        local = [item._replace(urls=(f"{server.url}/{item.path}",)) for item in known.downloads]
        return known._replace(downloads=local)

    monkeypatch.setattr(official, "published", at_the_server)

    def upload(name, file):
        folder = download.MIRRORS[name][-1].format(hub="hub").removeprefix(f"{server.url}/")
        return write(server.root / folder / file.name, file.read_bytes())

    return upload


@pytest.mark.parametrize("name", WRITERS)
def test_each_set_has_a_second_source(server, hub, data, tmp_path, monkeypatch, name):
    for file in write_official(name, tmp_path / "makers", monkeypatch):
        hub(name, file)
    text = f"source: {name}\nclasses_per_task: 5"
    expected = sequence_of(tmp_path, text, tmp_path / "makers").fingerprint()
    assert sequence_of(tmp_path, text, data).fingerprint() == expected


def test_the_makers_address_is_torchvision_s_and_comes_last(monkeypatch):
    monkeypatch.delenv("CLMODELS_MIRROR")
    monkeypatch.delenv("HF_ENDPOINT", raising=False)
    first, *_, last = download.addresses("cifar10", *official.published("cifar10").downloads)
    assert first.startswith("https://huggingface.co/datasets/")
    assert last == datasets.CIFAR10.url


def test_a_copy_with_the_images_in_another_order_is_refused(server, hub, kmnist, data, capsys):
    raw = gzip.decompress(kmnist[0].read_bytes())
    write(hub("kmnist", kmnist[0]), gzip.compress(raw[:16] + raw[800:] + raw[16:800]))
    load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist)
    assert f"/raw/{IMAGES} sent a different file" in capsys.readouterr().err


def test_a_download_that_breaks_gets_each_byte_once(server, kmnist, data):
    server.faults = ["cut", "redirect"] * 2
    load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist)
    assert server.sent == sum(file.stat().st_size for file in kmnist)


def test_another_address_continues_the_download(server, hub, kmnist, data):
    hub("kmnist", kmnist[0])
    server.faults = ["cut", 403]
    load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist)
    assert server.sent == sum(file.stat().st_size for file in kmnist)


@pytest.mark.parametrize("fault", [503, "page"])
def test_the_next_command_continues_the_download(server, kmnist, data, fault):
    server.faults = ["cut", fault, fault]
    with pytest.raises(InputError, match="Run the same command again to continue"):
        load_sequence("k-2", data)
    assert files_in(data) == {f"{IMAGES}.partial": kmnist[0].read_bytes()[:PIECE]}
    server.sent = 0
    load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist)
    assert server.sent == sum(file.stat().st_size for file in kmnist) - PIECE


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("saved", ["a part", "all", "a wrong part", "too much"])
def test_whatever_was_saved_the_result_is_the_official_file(server, kmnist, data, saved, ranges):
    whole, server.ranges = kmnist[0].read_bytes(), ranges
    left = {"a part": whole[:99], "all": whole, "a wrong part": PAGE, "too much": whole * 2}
    write(data / f"KMNIST/raw/{IMAGES}.partial", left[saved])
    load_sequence("k-2", data)
    assert files_in(data) == as_served(kmnist)


def test_a_server_that_always_restarts_and_breaks_is_given_up(server, kmnist, data):
    server.faults, server.ranges = ["cut"] * 9, False
    with pytest.raises(InputError, match=f"{IMAGES} closed the connection"):
        load_sequence("k-2", data)
    assert server.served == [IMAGES] * 3


def test_progress_counts_what_was_saved(server, kmnist, data, monkeypatch, capsys):
    monkeypatch.setattr("clmodels.data.progress.REPORT_SECONDS", 0)
    whole = kmnist[0].read_bytes()
    write(data / f"KMNIST/raw/{IMAGES}.partial", whole[: len(whole) // 2])
    load_sequence("k-2", data)
    printed = capsys.readouterr().err
    received = [int(size) for size in re.findall(rf"(\d+) of {len(whole) // 1000} kB", printed)]
    assert (received[0], max(received)) == (
        (len(whole) // 2 + PIECE // 4) // 1000,
        len(whole) // 1000,
    )
    assert re.search(r"kB, \d:\d\d:\d\d left", printed)


def test_with_no_network_one_message_says_where_it_looked_and_what_to_do(data, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("It waited."))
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
    write(data / archive.name, archive.read_bytes()[:-9000])
    with pytest.raises(InputError, match=f"{archive.name} is not the official file"):
        load_sequence("c10-2", data)
    shutil.copy(archive, data)
    assert len(load_sequence("c10-2", data)) == 5
    assert server.served == []


@pytest.mark.parametrize("name", ["cifar10", "kmnist"])
def test_a_mirror_may_have_packed_the_files_again(server, data, tmp_path, monkeypatch, name):
    for file in write_official(name, server.root, monkeypatch):
        write(file, gzip.compress(gzip.decompress(file.read_bytes()), 0))
    text = f"source: {name}\nclasses_per_task: 5"
    expected = sequence_of(tmp_path, text, server.root).fingerprint()
    assert sequence_of(tmp_path, text, data).fingerprint() == expected


def test_an_archive_without_its_packing_is_checked_by_its_content(server, data, monkeypatch):
    (archive,) = write_official("cifar10", server.root, monkeypatch)
    raw = gzip.decompress(archive.read_bytes())
    batch = (server.root / "cifar-10-batches-py/test_batch").read_bytes()
    write(data / archive.stem, raw.replace(batch, batch[::-1]))
    with pytest.raises(InputError, match=f"{archive.stem} is not the official file"):
        load_sequence("c10-2", data)
    write(data / archive.stem, raw)
    assert len(load_sequence("c10-2", data)) == 5
    assert server.served == []


def test_a_folder_that_can_t_be_written_is_named(kmnist, tmp_path):
    with pytest.raises(InputError, match=r"Can't write there.*a file"):
        load_sequence("k-2", write(tmp_path / "a file", ""))


def test_an_interrupted_download_keeps_what_has_arrived(kmnist, data, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(download._Bar, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        load_sequence("k-2", data)
    assert files_in(data) == {f"{IMAGES}.partial": kmnist[0].read_bytes()[: PIECE // 4]}


def test_what_a_killed_process_left_is_removed_but_not_a_living_one_s(kmnist, data):
    killed, living = (write(data / f"KMNIST/raw/.{IMAGES}.{n}.partial", "half") for n in "ab")
    os.utime(killed, (0, 0))
    load_sequence("k-2", data)
    assert (killed.exists(), living.exists()) == (False, True)


def test_two_commands_at_once_download_once(server, kmnist, data):
    with ThreadPoolExecutor(2) as threads:
        one, other = threads.map(lambda _: load_sequence("k-2", data).fingerprint(), range(2))
    assert one == other
    assert server.served == [file.name for file in kmnist]
    assert files_in(data) == as_served(kmnist)


def test_the_real_files_pass_the_official_checksums(originals, server, data):
    server.root = originals
    write(data / "KMNIST/raw/train-images-idx3-ubyte", "stands in for the largest")
    with pytest.raises(InputError, match="train-images-idx3-ubyte is incomplete"):
        load_sequence("k-2", data)
    assert as_served(data.rglob("*.gz")) == files_in(originals / "KMNIST")
