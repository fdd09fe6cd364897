"""Hyperparameter sweeps for continual learning.

The public interface is the commands (`python -m sweep.launch --help`) and the names here.
The modules below this package are internal.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweep.errors import SweepError

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from sweep.api.stored import Sweep
    from sweep.results.trials import Results

__all__ = ["SweepError", "load", "load_studies", "load_table", "paper_table", "run"]


def run(**keys: Any) -> "Sweep | dict[str, Sweep] | None":
    """Run or resume a sweep, with the keys of `python -m sweep.launch`.

        sweep.run(seq="digits-2", methods=["ewc", MyMethod], ewc={"fisher": "exact"}, trials=12)

    Several sweeps are returned by name, and a dry run returns None. Bad input raises
    `clmodels.InputError`, and a failure `SweepError`.
    """
    from sweep.api import running

    return running.run(keys)


def load(folder: str | Path) -> "Sweep":
    """The sweep in `folder`, such as `runs/c10-k-2-quick`. This runs none of its code."""
    from sweep.api.stored import Sweep

    return Sweep(folder)


def load_table(folder: str | Path) -> "pd.DataFrame":
    """The sweep in `folder` (such as `runs/c10-k-2-quick`), with the rows of `trials.parquet`."""
    from sweep.report import trials_table

    return trials_table(_load(folder))


def paper_table(folders: Iterable[str | Path] | str | Path, **keys: Any) -> "pd.DataFrame":
    """The table of `python -m sweep.export`, with the methods down, for the sweeps in `folders`.

    It takes that command's keys `columns`, `measure`, `spread` and `methods`.
    """
    from sweep import report

    each = [folders] if isinstance(folders, str | Path) else folders
    return report.paper_table([_load(folder) for folder in each], **keys)


def load_studies(folder: str | Path) -> "dict[str, optuna.Study]":
    """Each method's search as an Optuna study in memory, for Optuna's own plots and tools."""
    from sweep.search.study import rebuild

    results = _load(folder)
    return {study.label: rebuild(results, study) for study in results.studies}


def _load(folder: str | Path) -> "Results":
    from sweep.results.gaps import load_readable
    from sweep.store.folder import Store

    return load_readable(Store(Path(folder).expanduser().absolute()))
