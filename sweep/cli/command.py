"""Running a command: help, one clear message for what goes wrong, and the exit status."""

import logging
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from clmodels.errors import InputError
from sweep.cli.help import print_help
from sweep.errors import SweepError

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def run_command(main: Callable[[Sequence[str]], int], doc: str | None, settings: type) -> NoReturn:
    """Exit with the status of `main`. `--help` shows `doc` and the keys of `settings`."""
    arguments = sys.argv[1:]
    _show_warnings()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        flag = next((word for word in arguments if word in ("--help", "-h")), None)
        if flag is None:
            sys.exit(main(arguments))
        topics = [word for word in arguments[arguments.index(flag) + 1 :] if "=" not in word]
        print_help(doc or "", settings, topics)
        sys.exit(DONE)
    except (InputError, SweepError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up each time, since the live table replaces it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"Warning: {record.getMessage()}", file=sys.stderr, flush=True)


def _show_warnings() -> None:
    for package in ("sweep", "clmodels"):
        logger = logging.getLogger(package)
        logger.addHandler(_Stderr(logging.WARNING))
        logger.propagate = False
