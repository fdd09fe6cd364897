"""What the commands show while they work."""

import sys

from rich.console import Console


def make_console(*, stderr: bool = False) -> Console:
    """Names that users chose stay text, and a pipe gets lines that are not folded."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, width=100 if piped else None
    )


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
