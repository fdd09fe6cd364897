import pytest

from tests.sweep.driver.scene import Scene


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    yield scene
    for command in scene.started:
        command.__exit__()
