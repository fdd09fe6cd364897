"""Writes the folders that sequence.yaml reads, from scikit-learn's handwritten digits."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

digits = load_digits()
for number, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
    chalk = (image * 255 / 16).astype(np.uint8)
    domain, pixels = ("paper", 255 - chalk) if number < 900 else ("blackboard", chalk)
    folder = Path(__file__).parent / "images" / domain / str(label)
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(folder / f"{number}.png")
