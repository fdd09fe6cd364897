"""The console that the commands print to."""

import sys

from rich.console import Console


def make_console(*, stderr: bool = False) -> Console:
    """Names that users chose stay text, and a pipe gets lines that are not folded."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, width=100 if piped else None
    )
