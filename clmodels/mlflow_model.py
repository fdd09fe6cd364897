"""The loader of a model that a sweep has logged to MLflow, for `mlflow.pyfunc.load_model`."""

import json
from pathlib import Path
from typing import Any

from clmodels.model import Model, load_model
from clmodels.own_code import standing_in

WEIGHTS, OWN_CODE = "model.pt", "own_code.json"


class _Served:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, images: Any, params: dict[str, int] | None = None) -> list[str]:
        task = (params or {}).get("task", -1)
        return self.model.predict(images, None if task < 0 else task)


def _load_pyfunc(path: str) -> _Served:
    """MLflow calls this by its name."""
    own = json.loads(Path(path, OWN_CODE).read_bytes())
    with standing_in({source: Path(path, place) for source, place in own["places"].items()}):
        return _Served(load_model(Path(path, WEIGHTS), **own["references"]))
