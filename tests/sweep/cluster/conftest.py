import hashlib
import json
import os
import tempfile

import numpy as np
import pytest

from sweep.plan.build import make_plan
from sweep.plan.machines import Place
from sweep.plan.request import read_request
from tests.sweep.cluster.nearby import NAME, SSH, NearbyHead


class Laptop:
    """This process, as a machine that knows no cluster yet."""

    def __init__(self, folder):
        self.home, self.tmp, self.heads = (folder / name for name in ("home", "tmp", "heads"))
        self.started = []
        for path in (self.home, self.tmp, self.heads):
            path.mkdir()
        (self.heads / "calls").touch()
        (self.heads / "ssh").write_text(SSH)
        (self.heads / "ssh").chmod(0o755)

    @property
    def ssh_calls(self):
        return (self.heads / "calls").read_text().split()

    def note_ray_up(self, content):
        """Leave the file that `ray up` leaves, as test_ray_up.py shows it does."""
        text = json.dumps({"_version": 1, "config": content})
        path = self.tmp / f"ray-config-{hashlib.sha256(text.encode()).hexdigest()}"
        path.write_text(text)
        return path

    def ray_up(self, content, host=None):
        self.note_ray_up(content)
        head = NearbyHead(self.heads / (host or content["provider"]["head_ip"]), content)
        self.started.append(head)
        return head


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    laptop = Laptop(tmp_path)
    monkeypatch.setenv("HOME", str(laptop.home))
    monkeypatch.setenv("HEADS", str(laptop.heads))
    monkeypatch.setenv("PATH", str(laptop.heads), prepend=os.pathsep)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(laptop.tmp))
    monkeypatch.setattr(
        "sweep.cluster.launcher._in_child", lambda action, *_: pytest.fail(f"Ray must {action}")
    )
    yield laptop
    for head in laptop.started:
        head.close()


@pytest.fixture(scope="session")
def planned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own data")
    images = np.random.default_rng(0).integers(256, size=(80, 8, 8), dtype=np.uint8)
    np.savez(folder / "noise.npz", images=images, labels=np.arange(80) % 4)
    (folder / "noise.yaml").write_text("source: noise.npz\nclasses_per_task: 2\ntrain_images: all")
    arguments = [f"seq={folder}/noise.yaml", "methods=l2", f"out={folder}", f"name={NAME}"]
    return make_plan(read_request(arguments), Place("anywhere", False, ())).job


@pytest.fixture
def out(laptop):
    return laptop.home / "my runs"


@pytest.fixture
def job(planned, out):
    return planned.replace(folder=out / NAME)


@pytest.fixture(scope="module")
def _earlier_failures(request):
    return request.session.testsfailed


@pytest.fixture
def step(request, _earlier_failures):
    """For a module whose tests build on one another."""
    if request.session.testsfailed > _earlier_failures:
        pytest.skip("An earlier step failed.")
