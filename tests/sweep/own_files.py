"""A user's own images and method, written into a test's folder."""

import numpy as np
from sklearn.datasets import load_digits

METHOD = """\
from dataclasses import dataclass

import clmodels


@dataclass
class Mine(clmodels.AnchoredPenalty):
    search_space = {{"strength": {{"low": 0.01, "high": 100, "scale": "log"}}}}

    def estimate_importance(self, lesson):
        return lesson.weights.new_full((), {importance})
"""


def write_method(folder, importance=1):
    (folder / "mine.py").write_text(METHOD.format(importance=importance))
    return "mine.py:Mine"


def write_images(folder, spoil=None):
    """Six digits in three tasks. The split named by `spoil` has its images inverted."""
    digits = load_digits(n_class=6)
    images = (digits.images * 15).astype(np.uint8)
    arrays = {}
    for split, rows in (("train", slice(900)), ("test", slice(900, None))):
        arrays[f"x_{split}"] = 255 - images[rows] if split == spoil else images[rows]
        arrays[f"y_{split}"] = digits.target[rows]
    np.savez(folder / "images.npz", **arrays)
    (folder / "own.yaml").write_text("source: images.npz\nclasses_per_task: 2\n")
    return folder / "own.yaml"
