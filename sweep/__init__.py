"""Hyperparameter sweeps for continual learning.

The public interface is the commands (`python -m sweep.launch --help`) and the two functions here.
The modules below this package are internal.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from sweep.results.trials import Results

__all__ = ["load_studies", "load_table"]


def load_table(folder: str | Path) -> "pd.DataFrame":
    """The sweep in `folder` (such as `runs/c10-k-2-quick`), with the rows of `trials.parquet`."""
    from sweep.report import trials_table

    return trials_table(_load(folder))


def load_studies(folder: str | Path) -> "dict[str, optuna.Study]":
    """Each method's search as an Optuna study in memory, for Optuna's own plots and tools."""
    from sweep.search.study import rebuild

    results = _load(folder)
    return {study.label: rebuild(results, study) for study in results.studies}


def _load(folder: str | Path) -> "Results":
    from sweep.results.gaps import load_readable
    from sweep.store.folder import Store

    return load_readable(Store(Path(folder).expanduser().absolute()))
