"""Which cluster a command means. The `laptop` fixture fails any test that would ask a cloud."""

import os
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from clmodels.errors import InputError
from sweep.cluster import discovery, find_cluster, find_ray
from sweep.cluster.config import ClusterConfig
from sweep.errors import SweepError
from tests.sweep.cluster.lab import ROOT
from tests.sweep.cluster.nearby import config

LAB, AWS = config("cluster-lab.yaml"), config("cluster.yaml")


@pytest.fixture
def cloud(monkeypatch):
    """Says where the head is, and counts the questions. Its bucket is empty."""

    class Cloud:
        host, questions = None, 0

        def locate_head(self, config):
            self.questions += 1
            return self.host and (config, self.host)

    cloud = Cloud()
    monkeypatch.setattr(discovery, "locate_head", cloud.locate_head)
    monkeypatch.setattr(discovery, "SavedSweeps", lambda _: SimpleNamespace(names=[]))
    return cloud


def write(folder, content):
    (folder / "cluster.yaml").write_text(yaml.safe_dump(content))
    return str(folder / "cluster.yaml")


def test_nothing_is_asked_where_no_cluster_was_ever_started(laptop, monkeypatch):
    monkeypatch.chdir(ROOT)  # beside cluster.yaml
    assert find_cluster("auto") is None
    assert find_ray("auto") is None
    assert laptop.ssh_calls == []
    assert list(laptop.home.iterdir()) == []


def test_looking_for_a_cluster_imports_neither_ray_nor_boto(laptop):
    code = (
        "import sys; from sweep.cluster import *; find_cluster('auto'); find_ray('auto'); "
        "print({'ray', 'boto3', 'botocore', 'torch'} & set(sys.modules))"
    )
    variables = os.environ | {"TMPDIR": str(laptop.tmp)}
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=variables) == b"set()\n"
    )


def test_other_projects_clusters_and_damaged_files_are_passed_over(laptop):
    laptop.note_ray_up(AWS | {"metadata": {}})
    for number, text in enumerate(["", "[]", '{"config": 3}', '{"config": {}}']):
        (laptop.tmp / f"ray-config-{number}").write_text(text)
    assert find_cluster("auto") is None
    assert laptop.ssh_calls == []


def test_local_and_an_address_skip_the_search(laptop, monkeypatch):
    laptop.ray_up(LAB)
    assert find_cluster("local") is find_cluster("127.0.0.1:6379") is None
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    assert find_cluster("auto") is find_ray("local") is None
    assert laptop.ssh_calls == []


def test_a_cluster_that_answered_once_is_found_after_the_laptop_restarts(laptop):
    laptop.ray_up(LAB)
    assert find_cluster("auto").name == "sweep-lab"
    for path in laptop.tmp.iterdir():
        path.unlink()
    assert find_cluster("auto").name == "sweep-lab"


def test_the_cloud_is_asked_only_when_the_heads_last_address_fails(laptop, cloud):
    laptop.ray_up(AWS, host="192.0.2.1")
    cloud.host = "192.0.2.1"
    assert find_cluster("auto").has_gpus  # with no worker up
    assert find_cluster("auto").name == "sweep"
    assert cloud.questions == 1

    (laptop.heads / "192.0.2.1").rename(laptop.heads / "192.0.2.7")
    cloud.host = "192.0.2.7"
    assert find_cluster("auto").name == "sweep"
    assert cloud.questions == 2


def test_a_cluster_that_was_torn_down_is_mentioned_once_and_forgotten(laptop, cloud, caplog):
    head = laptop.ray_up(AWS, host="192.0.2.1")
    cloud.host = "192.0.2.1"
    find_cluster("auto")
    shutil.rmtree(head.home)
    cloud.host = None
    for path in laptop.tmp.iterdir():
        os.utime(path, (0, 0))

    assert find_cluster("auto", laptop.home) is find_cluster("auto", laptop.home) is None
    assert caplog.messages == [
        "The cluster 'sweep' is no longer up. The command continues without it."
    ]
    assert cloud.questions == 2


def test_a_ray_up_that_has_no_head_yet_is_not_forgotten(laptop, cloud):
    laptop.ray_up(AWS, host="192.0.2.1")
    assert find_cluster("auto", laptop.home) is None
    cloud.host = "192.0.2.1"
    assert find_cluster("auto").name == "sweep"


def test_auto_warns_of_a_cluster_that_cant_be_reached(laptop, caplog):
    laptop.note_ray_up(LAB)
    assert find_cluster("auto") is None
    assert "'sweep-lab' may be up, but can't be reached" in caplog.text
    assert "No route to host" in caplog.text


def test_auto_does_not_choose_between_two_clusters(laptop):
    other = LAB | {"cluster_name": "other", "provider": LAB["provider"] | {"head_ip": "192.0.2.9"}}
    laptop.ray_up(LAB)
    laptop.ray_up(other)
    with pytest.raises(InputError, match="Several clusters are up"):
        find_cluster("auto")
    assert find_cluster(write(laptop.home, other)).name == "other"


def test_a_labs_head_without_ray_answers_only_to_its_name(laptop):
    laptop.ray_up(LAB).has_ray = False
    assert find_cluster("auto") is None
    assert not find_cluster(write(laptop.home, LAB)).has_ray  # its results can still be copied


def test_a_named_cluster_is_never_replaced_by_a_local_run(laptop, cloud):
    with pytest.raises(SweepError, match=r"'sweep-lab' can't be reached: .*No route to host"):
        find_cluster(write(laptop.home, LAB))
    with pytest.raises(InputError, match=r"'sweep' is not up. Start it with `ray up"):
        find_cluster(write(laptop.home, AWS))


def test_a_head_without_the_project_says_so(laptop):
    content = LAB | {"metadata": {"sweep_python": "~/absent/python"}}
    laptop.ray_up(content)
    with pytest.raises(SweepError, match="has no ~/absent/python"):
        find_cluster(write(laptop.home, content))


@pytest.mark.parametrize("named_by", ["key", "variable"])
def test_an_address_where_no_ray_listens_is_an_error(laptop, monkeypatch, named_by):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        if named_by == "variable":
            monkeypatch.setenv("RAY_ADDRESS", address)
        with pytest.raises(SweepError, match=f"Can't connect to the Ray cluster at {address}"):
            find_ray(address if named_by == "key" else "auto")


@pytest.mark.parametrize("value", ["aws", "ray://head:10001", "http://127.0.0.1:8265"])
def test_other_values_are_refused(laptop, value):
    with pytest.raises(InputError, match="is not auto, local, a YAML file, or the HOST:PORT"):
        find_cluster(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a cluster YAML: it has no cluster_name"),
        ("- a list", "it has no cluster_name"),
        ("cluster_name: [", "not valid YAML"),
        (yaml.safe_dump(LAB | {"provider": {"type": "local"}}), "it has no provider.head_ip"),
        (yaml.safe_dump(LAB | {"docker": {"container_name": "ray"}}), "runs Ray in Docker"),
    ],
    ids=["empty", "list", "cut", "no head", "docker"],
)
def test_a_file_that_wont_do_is_named(laptop, text, message):
    (laptop.home / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml.*{message}"):
        find_cluster("~/mine.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(tmp_path, encoding):
    text = (ROOT / "cluster.yaml").read_text()
    (tmp_path / "cluster.yaml").write_text(text, encoding, newline="\r\n")
    assert ClusterConfig.read(tmp_path / "cluster.yaml").content == yaml.safe_load(text)
