"""Files of tensors and plain values, as `torch.save` writes them."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch


class Damaged(Exception):
    pass


def to_bytes(content: object) -> bytes:
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


def read(path: Path) -> Any:
    """On the CPU. Nothing in the file is run. Raises `OSError` or `Damaged`."""
    file = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(file) as archive:
            whole = archive.testzip() is None  # PyTorch writes checksums, but never reads them
        file.seek(0)
        if whole:
            return torch.load(file, "cpu", weights_only=True)
    except Exception as error:  # both libraries raise all kinds on a damaged file
        raise Damaged from error
    raise Damaged
