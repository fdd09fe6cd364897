"""What training did: the task's loss, each method's term, and what the methods logged."""

from itertools import accumulate

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from clmodels.outcome import Outcome
from sweep.report.figures.canvas import Chart, add_panels, legend, shortened
from sweep.report.figures.recommended_runs import Readings, RecommendedRuns, band_note, draw_lines
from sweep.report.findings import outcomes_of

_TASK = "task"
_MOST_PANELS = 12
_MOST_BOUNDARIES = 20


def losses(recommended: RecommendedRuns) -> Chart | None:
    def read(outcome: Outcome) -> Readings:
        curves = outcome.losses.items()
        return {(name, step): value for name, curve in curves for step, value in curve}

    numbers = recommended.averaged(read, ["name", "step"], "value", among=_in_step)
    if numbers.empty:
        return None
    names = sorted(numbers["name"].unique(), key=lambda name: name != _TASK)
    shown = names[:_MOST_PANELS]
    first = next(run for trial in recommended.trials for run in _in_step(outcomes_of(trial)))
    boundaries = [*accumulate(first.steps)][:-1] if len(first.steps) <= _MOST_BOUNDARIES else []

    def draw(figure: Figure) -> None:
        grid = add_panels(figure, len(shown), 1, 1.5 if len(shown) == 1 else 0.9, sharex=True)
        for axes, name in zip(grid, shown, strict=True):
            own = numbers[numbers["name"] == name]
            draw_lines(axes, own, "step", "value", recommended.styles, size=2)
            for step in boundaries:
                axes.axvline(step, color="#c8c8c8", lw=0.5, ls="--", zorder=0)
            title = "The task's loss" if name == _TASK else shortened(name, 40)
            axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            if 0 < 100 * own["value"].min() < own["value"].max():
                title += " (log scale)"
                axes.set_yscale("log")
                axes.set_ylim(own["value"].min() / 2, own["value"].max() * 2)
                axes.yaxis.set_major_locator(LogLocator(numticks=5))
                axes.yaxis.set_major_formatter("{x:g}")
                axes.yaxis.set_minor_locator(NullLocator())
            axes.set_title(title)
        grid[-1].set(xlabel="Training steps", xlim=(0, None))
        legend(figure, recommended.styles_in(numbers))

    said = [
        "The panels show the task's loss, the term that each method adds to it, and any values "
        "that a method logged. A point is the mean since the point before.",
        "Dashed lines mark the boundaries between tasks." * bool(boundaries),
        f"Only {len(shown)} of {len(names)} are drawn. The CSV file has all." * (shown != names),
        recommended.note + band_note(numbers),
        "Seeds that have no losses, or other numbers of steps than the first, are left out."
        * any(len(_in_step(outcomes_of(trial))) < len(trial.seeds) for trial in recommended.trials),
    ]
    caption, numbers = " ".join(filter(None, said)), numbers.drop(columns="split")
    return Chart(f"losses{recommended.suffix}", "Losses", caption, numbers, draw)


def _in_step(outcomes: list[Outcome]) -> list[Outcome]:
    """Those whose curves can be averaged. Runs of an older release have none."""
    recorded = [outcome for outcome in outcomes if outcome.losses]
    return [outcome for outcome in recorded if outcome.steps == recorded[0].steps]
