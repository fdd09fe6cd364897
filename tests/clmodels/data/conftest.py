import pytest

from clmodels.data import cache
from clmodels.data.preprocessing import Preprocessing
from tests.clmodels.data.samples import content, prepare, write_split_folders


@pytest.fixture(scope="session")
def clean(tmp_path_factory):
    """What the samples give as tidy folders. Every other form of them must give the same."""
    folder = tmp_path_factory.mktemp("clean")
    write_split_folders(folder / "pets")
    return content(prepare(folder))


@pytest.fixture
def pets(tmp_path):
    write_split_folders(tmp_path / "pets")
    return tmp_path / "pets"


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    """A cache of this test's own, which trusts files as soon as they are written."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CLMODELS_CACHE", str(folder))
    monkeypatch.setattr(cache, "_SETTLING_SECONDS", 0)
    return folder


@pytest.fixture
def decoded(empty_cache, monkeypatch):
    """Fills with the name of each image that is made a network's input."""
    names, apply = [], Preprocessing.apply

    def noting(self, stored, name):
        names.append(name)
        return apply(self, stored, name)

    monkeypatch.setattr(Preprocessing, "apply", noting)
    return names


@pytest.fixture
def originals(real_data):
    """The makers' own MNIST and KMNIST test files and STL-10 labels, in torchvision's layout."""
    if not (real_data / "official").is_dir():
        pytest.skip("CLMODELS_DATA has no folder `official`.")
    return real_data / "official"
