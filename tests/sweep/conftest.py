import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder, so that the default `out` lies in it."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
