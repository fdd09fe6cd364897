"""The keys that shape a paper's table."""

from dataclasses import dataclass
from typing import Literal

from clmodels.options import option

Spread = Literal["sd", "se", "interval", "none"]


@dataclass(frozen=True)
class TableChoice:
    columns: tuple[str, ...] = option(
        (),
        "What goes across a paper's table: sequence, sweep, a grid's key such as buffer, or "
        "protocol.FIELD; by default the grid's key if there is one, and otherwise sequence",
    )
    measure: tuple[str, ...] = option(
        (), "The measures in that table; by default the one that ranks the methods"
    )
    spread: Spread = option(
        "sd",
        "What follows ± in that table: the standard deviation over the seeds, the standard error, "
        "half of the 95% confidence interval, or nothing",
    )
    methods: tuple[str, ...] = option((), "The methods in that table, in order; by default all")
