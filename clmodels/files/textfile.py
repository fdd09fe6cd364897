"""Text files, in the encodings that editors and spreadsheets write."""

import math
from pathlib import Path

from clmodels.errors import InputError

_ENCODINGS = ["utf_8", "cp1252", "utf_16"]


def read_text(path: Path, most_bytes: int) -> str:
    """The file's text, with plain line ends. Raises `InputError` if it is too large or not text."""
    from charset_normalizer import from_bytes

    try:
        with path.open("rb") as file:
            raw = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > most_bytes:
        raise InputError(
            f"{path} is larger than the limit of {most_bytes // 2**20} MiB for this kind of file. "
            "Check that it is the right file."
        )
    # Paths and keys are not prose. Judged by how it looks, a file in UTF-8 with `猫` or `°` would
    # pass for Windows-1252. With a sample of one byte, only what decodes counts.
    best = from_bytes(
        raw,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if best is None or "\0" in (text := str(best)):
        raise InputError(
            f"{path} is not a text file in UTF-8, Windows-1252, or UTF-16 with a byte order mark. "
            "Save it as UTF-8."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
