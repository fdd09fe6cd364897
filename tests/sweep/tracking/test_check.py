"""`check`, which says before a sweep starts whether MLflow can be written to."""

import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from sweep.errors import SweepError
from sweep.tracking import check
from tests.commands import ROOT


def test_the_local_database_is_checked_and_left_as_it_is(out):
    before = (out / "mlflow.db").read_bytes()
    assert check(out, "s") == f"{out}/mlflow.db can be written"
    assert check(out / "new/runs") == f"{out}/new/runs/mlflow.db will be created"
    assert [path.name for path in out.iterdir()] == ["mlflow.db"]
    assert (out / "mlflow.db").read_bytes() == before


def test_a_new_database_has_no_absolute_path(empty_database):
    with closing(sqlite3.connect(empty_database)) as database:
        places = database.execute("SELECT artifact_location FROM experiments").fetchall()
    assert places == [("mlruns/0",)]


def test_a_damaged_database_and_an_impossible_folder_name_their_fix(tmp_path):
    (tmp_path / "mlflow.db").write_bytes(b"no database" * 100)
    with pytest.raises(SweepError, match=r"not a database.*delete it"):
        check(tmp_path)
    with pytest.raises(SweepError, match=r"Not a directory.*out="):
        check(tmp_path / "mlflow.db/runs")


@pytest.mark.slow
def test_a_server_that_is_down_is_named_without_its_password(tmp_path, monkeypatch):
    with socket.socket() as closed:  # bound and not listening, so it refuses
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@{address}")
        with pytest.raises(SweepError, match=rf"http://{address}.*Check that it is up") as caught:
            check(tmp_path)
    assert "secret" not in str(caught.value)


@pytest.mark.slow
def test_a_shared_database_gets_the_experiment_and_the_caller_loads_no_mlflow(out, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{out / 'mlflow.db'}")
    code = (
        "import pathlib, sys, sweep.tracking\n"
        "print(sweep.tracking.check(pathlib.Path(sys.argv[1]), 's'))\n"
        "assert 'mlflow' not in sys.modules"
    )
    said = subprocess.check_output([sys.executable, "-c", code, out / "mine"], cwd=ROOT, text=True)
    assert said.endswith("can be written, in the experiment 's'\n")
    with closing(sqlite3.connect(out / "mlflow.db")) as database:
        assert ("s",) in database.execute("SELECT name FROM experiments")
