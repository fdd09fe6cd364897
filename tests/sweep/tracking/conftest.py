import shutil

import pytest

from sweep.tracking.backend import Backend
from tests.sweep.report.browser import chromium, tab  # noqa: F401


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    backend = Backend(tmp_path_factory.mktemp("empty"))
    backend.connect()
    return backend.database


@pytest.fixture
def out(tmp_path, empty_database):
    """A folder with MLflow's database in it, which takes seconds to create."""
    (tmp_path / "runs").mkdir()
    shutil.copy(empty_database, tmp_path / "runs")
    return tmp_path / "runs"
