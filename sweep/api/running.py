"""A launch within the caller's own process."""

import io
import sys
from collections.abc import Mapping
from contextlib import redirect_stderr
from typing import Any

from clmodels.errors import InputError
from sweep.api.keys import as_arguments
from sweep.api.stored import Sweep
from sweep.cli.launching import launch
from sweep.errors import BAD_INPUT, DONE, SweepError
from sweep.plan.request import requests_of
from sweep.results.trials import Results, is_settled


def run(keys: Mapping[str, Any]) -> Sweep | dict[str, Sweep] | None:
    arguments = as_arguments(keys)
    requests = requests_of(arguments, typed=None)
    with redirect_stderr(said := _Echo()):
        status, sweeps = launch(requests)
    if status != DONE:
        # The driver is another process, perhaps on another machine.
        message = ("\n" + said.getvalue()).partition("\nError: ")[2].strip()
        error = InputError if status == BAD_INPUT else SweepError
        raise error(message or _failures(sweeps) or said.getvalue().strip())
    loaded = {results.store.name: Sweep(results.store.folder) for results in sweeps}
    return loaded if len(loaded) > 1 else next(iter(loaded.values()), None)


def _failures(sweeps: list[Results]) -> str | None:
    for results in sweeps:
        asked = results.launches[-1].budgets
        failed = [r for r in results.runs.values() if r.spec.study in asked and not is_settled(r)]
        if failed:
            folder, first = results.store.folder, failed[0]
            return (
                f"{len(failed)} runs failed. sweep.load({str(folder)!r}) has the others. The "
                f"first is in {folder / (first.log or 'runs')}:\n{first.error}"
            )
    return None


class _Echo(io.StringIO):
    """Keeps what passes through it to the present `sys.stderr`."""

    def __init__(self) -> None:
        super().__init__()
        self._target = sys.stderr

    def write(self, text: str) -> int:
        self._target.write(text)
        return super().write(text)

    def flush(self) -> None:
        self._target.flush()

    def fileno(self) -> int:
        return self._target.fileno()
