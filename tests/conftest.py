import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test touches the user's cache, or tries a real download."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLMODELS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CLMODELS_MIRROR", "http://127.0.0.1:9")
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CLMODELS_DATA"):
        pytest.skip("Set CLMODELS_DATA to a folder with the real data sets.")
    return Path(os.environ["CLMODELS_DATA"]).absolute()
