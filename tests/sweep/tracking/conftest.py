import io
import shutil

import pytest
from PIL import Image

from sweep.report.figures import canvas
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


@pytest.fixture
def blank_figures(monkeypatch):
    """For tests that look at no figure: drawing is much of the time that a small sweep takes."""
    Image.new("RGB", (4, 4)).save(png := io.BytesIO(), "png")
    images = {"png": png.getvalue()}
    monkeypatch.setattr(
        canvas, "render", lambda chart, _: canvas.Picture(**vars(chart), images=images)
    )
