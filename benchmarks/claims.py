"""Verdicts on four claims of the thesis, from the sweeps that `sweep.reproduce` left in a folder.

python -m benchmarks.claims runs

Each part of a claim is one figure a seed, averaged over its sequences, and a bound. The part holds
if the figure's 95% t interval lies on the claimed side of the bound, and does not if it lies on
the other. Differences are paired by seed. The intervals are not corrected for their number.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd

from benchmarks.stored import Sweep, over_sequences
from clmodels import InputError
from sweep.report.text import show
from sweep.results.stats import estimate

CHAPTER_3 = ("c10-2", "c10-k-2", "k-c10-2", "k-2", "c100-2", "diverse-2")
CHAPTER_4 = ("c10-2", "c10-k", "c10-k-2", "k-c10-2", "sv-m", "c100-20", "c100-5")
SIMILAR, DISSIMILAR = ("c10-2", "stl-c10", "k-m-f"), ("c10-k", "sv-m")


@dataclass(frozen=True)
class Part:
    text: str
    by_seed: pd.Series
    #: The claim is that the figure is over one bound, or under the other. A control has neither.
    over: float | None = None
    under: float | None = None

    @property
    def verdict(self) -> str:
        found = estimate(self.by_seed.tolist())
        if self.over is None and self.under is None:
            return ""
        least = -np.inf if self.over is None else self.over
        most = np.inf if self.under is None else self.under
        if found.margin is not None and least < found.low and found.high < most:
            return "holds"
        if found.margin is not None and (found.high < least or most < found.low):
            return "does not"
        return "can't tell"

    def row(self) -> str:
        bounds = {"over": self.over, "under": self.under}
        claimed = ", ".join(f"{side} {at:g}" for side, at in bounds.items() if at is not None)
        figure = show(estimate(self.by_seed.tolist()))
        return f"| {self.text} | {claimed} | {figure} | {len(self.by_seed)} | {self.verdict} |"


def reproduced(out, name):
    return Sweep(out / f"reproduce-{name}")


def free_capacity(sweep, method, cut_off):
    """Of the dense layers, after the last task."""

    def last(outcome):
        layers = outcome.free_capacity
        return fmean(layers[name][cut_off][-1] for name in layers if "dense" in name)

    cells = (sweep.cell(method, sequence).runs for sequence in CHAPTER_3)
    return over_sequences({s: last(run.outcome) for s, run in c.items()} for c in cells)


def l2_is_frozen(out) -> Iterator[Part]:
    tuning, curves = (
        reproduced(out, "forgetting-tuning-quick"),
        reproduced(out, "figure-4.9-on-3-quick"),
    )
    lost, unlearned = (tuning.ladder("l2", name) for name in ("forgetting", "intransigence"))
    yield Part("L2 at 1e3 on `c10-2`: forgetting", lost[1e3], under=3)
    yield Part("Its intransigence minus that at 0.01", unlearned[1e3] - unlearned[0.01], over=10)

    def nearest(method):
        axes = (curves.ladder(method, name) for name in ("forgetting", "intransigence"))
        return np.hypot(*axes).min(axis="columns")

    text = "On `c10-k-2`, the curve's least distance from the origin: EWC minus L2"
    yield Part(text, nearest("ewc") - nearest("l2"), under=0)
    gap = reproduced(out, "forgetting-thesis").gap("intransigence", "l2", "vanilla", ["c10-k"])
    yield Part("`thesis`, `c10-k`: L2's intransigence minus vanilla's", gap, over=10)


def class_separation_saves_capacity(out) -> Iterator[Part]:
    sweep, pair = reproduced(out, "importance-quick"), ("class-separation", "activations-average")
    gap = sweep.gap("intransigence", *pair, CHAPTER_3)
    yield Part("Intransigence minus activations average's, six sequences", gap, under=0)
    for cut_off in ("0.1", "0.01"):
        gap = np.subtract(*(free_capacity(sweep, method, cut_off) for method in pair)).dropna()
        yield Part(f"Free capacity at {cut_off}, likewise", gap, over=0)


def pretraining_does_little(out) -> Iterator[Part]:
    sweep = reproduced(out, "forgetting-quick")
    for method in ("pre-us", "pre-s-v1", "pre-s-v2"):
        gap = sweep.gap("forgetting", method, "vanilla", CHAPTER_4)
        yield Part(f"{method.capitalize()}: forgetting minus vanilla's", gap, over=-5, under=5)


def memory_mends_dissimilar_tasks(out) -> Iterator[Part]:
    quick = reproduced(out, "forgetting-quick")

    def beyond_a_third(sweep, sequences):
        lwf, vanilla = (sweep.mean("forgetting", name, sequences) for name in ("lwf", "vanilla"))
        return (lwf - vanilla / 3).dropna()

    text = "LwF's forgetting minus a third of vanilla's"
    yield Part(f"Similar tasks: {text}", beyond_a_third(quick, SIMILAR), under=0)
    yield Part(f"Dissimilar tasks: {text}", beyond_a_third(quick, DISSIMILAR), over=0)
    for method, name in (("lwf", "LwF"), ("ewc", "EWC")):
        gap = quick.gap("forgetting", f"{method}+replay 1%", method, DISSIMILAR)
        yield Part(f"Dissimilar tasks: what a 1% memory adds to {name}'s forgetting", gap, under=0)
        gap = quick.gap("forgetting", f"{method}+statistics 1%", method, DISSIMILAR)
        yield Part("Control: a memory that only refreshes the statistics", gap)
    thesis = reproduced(out, "forgetting-thesis")
    yield Part(f"`thesis`, `c10-k`: {text}", beyond_a_third(thesis, ["c10-k"]), over=0)
    gap = thesis.gap("forgetting", "ewc+replay 1%", "ewc", ["c10-k"])
    yield Part("`thesis`, `c10-k`: what a 1% memory adds to EWC's forgetting", gap, under=0)


CLAIMS = {
    "L2 forgets little, but learns little": l2_is_frozen,
    "Class separation leaves more capacity free": class_separation_saves_capacity,
    "Pre-training has little effect": pretraining_does_little,
    "LwF works only on similar tasks, and a memory helps on others": memory_mends_dissimilar_tasks,
}


def main(out: str) -> None:
    for number, (title, claim) in enumerate(CLAIMS.items(), 1):
        print(f"\nClaim {number}: {title}\n\n| Figure | Claimed | Ours | Seeds | Verdict |")
        print("| --- | --- | ---: | ---: | --- |")
        try:
            for part in claim(Path(out)):
                print(part.row())
        except (InputError, LookupError) as error:
            print(f"The rest is not measured: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
