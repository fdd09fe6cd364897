"""Text files, in the encodings that editors and spreadsheets write."""

import math
from pathlib import Path

from clmodels.errors import InputError

_ENCODINGS = ["ascii", "utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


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
    # Paths and keys are not prose, so no encoding is ruled out for giving untidy text.
    found = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    readings = (raw.decode(name) for match in found for name in match.could_be_from_charset)
    # Not `best()`, which reads `a: café` in Windows-1252 as Chinese in UTF-16.
    text = max((text for text in readings if "\0" not in text), key=_ascii_share, default=None)
    if text is None:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _ascii_share(text: str) -> float:
    return len(text.encode("ascii", "ignore")) / max(len(text), 1)
