"""Every confirmation of the search beyond the thesis and of its two sequels, as tables and a plot.

python -m benchmarks.beyond runs

The sweeps are those of search_spaces/beyond-thesis.yaml, carried.yaml and identity.yaml.
"""

import sys
from pathlib import Path

import pandas as pd
from matplotlib.patches import Patch, Rectangle

from benchmarks.stored import Sweep
from sweep.report.figures.canvas import COLUMN, Chart, legend, render
from sweep.report.figures.styles import BASELINE, nth_style
from sweep.report.table import Column, Table
from sweep.results.stats import estimate

CARRIED_TO = ("k-c10-2", "diverse-2", "c10-2")
#: The most forgetting, and the most intransigence above vanilla's.
GOAL = 1.5, 2
#: The rows that were carried, by their labels in the search.
DRAWN = {
    "vanilla": "vanilla",
    "ewc": "ewc",
    "ewc per-task": "ewc per-task",
    "ewc per-task-affine": "recommended",
}


def table_of(sweep: Sweep, sequence: str, plain: str, rival: str) -> Table:
    """Intransigence is given above that of `plain`, and final accuracy also above `rival`'s."""

    def row(label):
        def mean(measure):
            return estimate(sweep.mean(measure, label, [sequence]).tolist())

        def above(measure, other):
            gap = sweep.gap(measure, label, other, [sequence])
            return None if label == other else estimate(gap.tolist())

        return {
            "setting": label,
            **{
                name: mean(name)
                for name in ("forgetting", "final_accuracy", "single_head_accuracy")
            },
            "unlearned": above("intransigence", plain),
            "gain": above("final_accuracy", rival),
        }

    columns = [
        Column("setting", "Setting"),
        Column.of("forgetting"),
        Column("unlearned", f"Intransigence above {plain}", "intransigence"),
        Column.of("final_accuracy"),
        Column("gain", f"Above {rival}", "final_accuracy"),
        Column.of("single_head_accuracy"),
    ]
    return Table(sequence, sequence, "", columns, [row(x) for x, _ in sweep.confirmed(sequence)])


def plot(tables: list[Table]) -> bytes:
    styles = {name: nth_style(i) for i, name in enumerate([*DRAWN.values()][1:])}
    styles = {"vanilla": BASELINE} | styles

    def draw(figure):
        figure.set_size_inches(2 * COLUMN, 1.9)
        figure.supylabel("Intransigence above vanilla's")
        panels = figure.subplots(1, len(tables), sharex=True, sharey=True)
        for axes, table in zip(panels, tables, strict=True):
            how = "searched" if table is tables[0] else "carried"
            axes.set(title=f"{table.title}, {how}", xlabel="Forgetting")
            axes.add_patch(Rectangle((0, 0), *GOAL, color="0.85", lw=0))
            for row in table.rows:
                if style := styles.get(DRAWN.get(row["setting"], row["setting"])):
                    x, y = row["forgetting"], row["unlearned"] or estimate([0, 0])
                    axes.errorbar(x.mean, y.mean, y.margin, x.margin, lw=0.7, **style.as_line())
        legend(figure, styles, {"the goal": Patch(color="0.85")})

    return render(Chart("beyond", "", "", pd.DataFrame(), draw), ["png"]).images["png"]


def main(out: str) -> None:
    search, carried, identity = (
        Sweep(Path(out, x)) for x in ("beyond-thesis", "carried", "identity")
    )
    tables = [table_of(search, "c10-k-2", "vanilla", "ewc")]
    tables += [table_of(carried, sequence, "vanilla", "ewc") for sequence in CARRIED_TO]
    for table in [*tables, table_of(identity, "c10-k-2", "shared", "shared")]:
        print(f"{table.title}\n\n{table.markdown()}")
    Path(out, "beyond.png").write_bytes(plot(tables))


if __name__ == "__main__":
    main(*sys.argv[1:])
