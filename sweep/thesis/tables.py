"""Our results next to the published ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sweep.keys.spelling import spell
from sweep.report.findings import ladder_of, mishap, strength_of, values_of
from sweep.report.table_formats import Cell, Column, Table
from sweep.report.text import counted, listed, show
from sweep.results.measures import MEASURES
from sweep.results.references import STAND_IN
from sweep.results.stats import Estimate, estimate
from sweep.results.trials import Results, Trial
from sweep.thesis.experiments import Exhibit
from sweep.thesis.launches import Launches

#: The reference shifts every intransigence alike, so it cancels here.
ABOVE_VANILLA = "intransigence_above_vanilla"
TITLES = {name: measure.title for name, measure in MEASURES.items()}
TITLES[ABOVE_VANILLA] = "Intransigence above vanilla's"


@dataclass(frozen=True)
class TableEntry:
    measure: str
    method: str
    sequence: str
    #: Without it, `note` says why.
    ours: Estimate | None
    theirs: float | None
    note: str = ""

    @property
    def within(self) -> bool | None:
        """Whether the published value lies in our interval."""
        if self.ours is None or self.ours.margin is None or self.theirs is None:
            return None
        return abs(self.theirs - self.ours.mean) <= self.ours.margin

    def text(self, *, mark_misses: bool) -> str:
        theirs = "" if self.theirs is None else f" ({show(self.theirs)})"
        mark = "†" if mark_misses and self.within is False else ""
        return (self.note or show(self.ours)) + theirs + mark


def find_trial(results: Results, launches: Launches, method: str, sequence: str) -> Trial | None:
    """A cell's runs, on exactly the seeds that were asked for."""
    wanted = launches.label(method, sequence)
    for study in (each for each in results.studies if each.label == wanted):
        for trial in results.trials(study, "confirm"):
            if trial.record.sequence == sequence:
                return results.trial_on(
                    trial.record, results.header.seeds_of("confirm", launches.seeds)
                )
    return None


def table_entries(exhibit: Exhibit, launches: Launches, results: Results) -> Iterator[TableEntry]:
    for sequence in exhibit.sequences:
        trials = {name: find_trial(results, launches, name, sequence) for name in exhibit.methods}
        for method, trial in trials.items():
            yield from entries_of(exhibit, method, sequence, trial, trials.get("vanilla"), "test")


def entries_of(
    exhibit: Exhibit,
    method: str,
    sequence: str,
    trial: Trial | None,
    vanilla: Trial | None,
    split: str,
) -> Iterator[TableEntry]:
    for measure, published in exhibit.published.items():
        values = values_of(trial, measure, split) if trial else {}
        theirs = published[method].get(sequence)
        note = "" if values else (trial and mishap(trial)) or "unfinished"
        if measure == "intransigence" and trial and trial.state == "complete" and not values:
            note = "the reference is at chance"
        yield TableEntry(measure, method, sequence, _mean(list(values.values())), theirs, note)
        if measure == "intransigence" and method != "vanilla":
            own, base = (values_of(t, STAND_IN, split) if t else {} for t in (trial, vanilla))
            gaps = [base[seed] - own[seed] for seed in own if seed in base]
            gap = None if theirs is None else round(theirs - published["vanilla"][sequence], 1)
            why = "" if gaps else note or "vanilla has no figure"
            yield TableEntry(ABOVE_VANILLA, method, sequence, _mean(gaps), gap, why)


def numbers(entries: Sequence[TableEntry], seeds: int) -> list[dict[str, object]]:
    """One row per entry, for scripts."""
    return [
        {
            "measure": entry.measure,
            "method": entry.method,
            "sequence": entry.sequence,
            "seeds": seeds,
            "ours": entry.ours and entry.ours.mean,
            "ours_low": entry.ours and entry.ours.low,
            "ours_high": entry.ours and entry.ours.high,
            "thesis": entry.theirs,
            "within": entry.within,
            "note": entry.note,
        }
        for entry in entries
    ]


def laid_out(
    name: str,
    exhibit: Exhibit,
    launches: Launches,
    entries: list[TableEntry],
    tuning: Results | None,
) -> list[Table]:
    """As in the thesis: one column per sequence or, with one sequence, one per measure."""

    def table(
        ending: str, title: str, own: list[TableEntry], column: Callable[[TableEntry], str]
    ) -> Table:
        rows: dict[str, dict[str, Cell]] = {}
        for entry in own:
            row = rows.setdefault(entry.method, {"method": entry.method})
            row[column(entry)] = entry.text(mark_misses=launches.as_published)
        columns = [Column(key, key) for key in dict.fromkeys(map(column, own))]
        columns.insert(0, Column("method", "Method"))
        title = f"{exhibit.title}: {title}"
        return Table(name + ending, title, caption, columns, list(rows.values()))

    caption = _caption(launches) + (_describe_tuning(exhibit, launches, tuning) if tuning else "")
    if len(exhibit.sequences) == 1:
        return [table("", exhibit.sequences[0], entries, lambda entry: TITLES[entry.measure])]
    return [
        table(
            f"-{measure.replace('_', '-')}",
            TITLES[measure].lower(),
            [entry for entry in entries if entry.measure == measure],
            lambda entry: entry.sequence,
        )
        for measure in dict.fromkeys(entry.measure for entry in entries)
    ]


def describe_ours(launches: Launches, split: str) -> str:
    interval = " ± its 95% t interval" if launches.seeds > 1 else ""
    seeds = counted(launches.seeds, "seed")
    return (
        f"Our value is the mean{interval} over {seeds}, on the {split} split with the "
        f"protocol {launches.protocol}."
    )


def _caption(launches: Launches) -> str:
    if launches.as_published:
        ending = "† marks a value outside our interval"
    else:
        ending = f"they use the protocol {launches.experiment.protocol}, so compare only the trends"
    return f"{describe_ours(launches, 'test')} The thesis's values are in brackets; {ending}."


def _describe_tuning(exhibit: Exhibit, launches: Launches, tuning: Results) -> str:
    strengths = launches.strengths(exhibit.methods, tuning)
    tuned, weakest = [], []
    for study in (each for each in tuning.studies if each.label in strengths):
        (strength,) = strengths[study.label].values()
        tuned.append(f"{study.label} {spell(strength)}")
        if strength == strength_of(ladder_of(tuning.trials(study, "search"))[0]):
            weakest.append(study.label)
    said = (
        f" The strengths were tuned on {launches.experiment.seq}, so results on that sequence "
        f"are optimistic: {', '.join(tuned)}."
    )
    if weakest:
        said += (
            f" For {listed(weakest)} this is the lowest strength tried, "
            "so the method may have almost no effect."
        )
    return said if tuned else ""


def _mean(values: Sequence[float]) -> Estimate | None:
    return estimate(values) if values else None
