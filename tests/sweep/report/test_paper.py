"""The table for a paper, the figure of a grid, and differences between sweeps."""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sweep
from clmodels.errors import InputError
from sweep import export
from sweep.report import PaperKeys, paper_table, tables
from sweep.report.comparison import differences_between
from sweep.report.figures.canvas import live_figure
from sweep.report.figures.grid import grid_chart
from sweep.report.findings import Findings
from sweep.report.paper import PaperLayout, wide_table
from sweep.results.trials import Results
from sweep.store.folder import Store
from tests.sweep.formula import Noisy
from tests.sweep.in_process import drive, plans
from tests.sweep.report.factory import HOSTILE, Factory, by_hand, margin_by_hand

SWEEPS = {
    "two": "seq=digits-2,{out}/digits-5.yaml methods=vanilla,ewc,l2",
    "grid": "seq=digits-2 methods=vanilla,er,derpp grid.buffer=2000,50,200",
    "steps": "seq=digits-2 methods=vanilla,ewc grid.protocol.steps=30,10",
    "lwf": "seq=digits-2 methods=lwf",
    "er": "seq=digits-2 methods=er buffer=70",
    "apart": "seq=digits-2 methods=ewc seed=1",
    "named": "seq=digits-2 methods=ewc,l2 grid.norm_stats=shared,per-task grid.ewc.strength=1,1e3",
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    (out / "digits-5.yaml").write_text(
        "{source: digits, tasks: [{classes: [0, 1, 2, 3, 4]}, {classes: [5, 6, 7, 8, 9]}]}"
    )
    usual = f"protocol=quick protocol.image_size=8 seeds=0 confirm=5 out={out}"
    for name, keys in SWEEPS.items():
        for job in plans(f"name={name}", *keys.format(out=out).split(), *usual.split()):
            drive(job, trainer=Noisy)
    return out


def load(out, *names):
    return [Results.load(Store(out / name)) for name in names]


def seeds_of(out, name, label):
    (results,) = load(out, name)
    (trial,) = (each for each in results.trials() if each.study.label == label)
    return by_hand(results, trial)


def run(out, keys):
    assert export.main([f"out={out}", "cluster=local", *keys.split()]) == 0


@pytest.mark.parametrize(
    ("spread", "of"),
    [("sd", stats.tstd), ("se", stats.sem), ("interval", lambda each: margin_by_hand(each, 200))],
)
def test_methods_go_down_and_sequences_across(out, spread, of):
    sweeps = load(out, "two-digits-2", "two-digits-5")
    table = paper_table(sweeps, spread=spread, methods=["l2", "EWC"])
    assert list(table.index) == ["l2", "ewc"]
    ends = ("", f"_{spread}", "_seeds")
    assert list(table) == [name + end for name in ("digits-2", "digits-5") for end in ends]
    final = seeds_of(out, "two-digits-5", "ewc").final
    assert list(table.loc["ewc"])[3:] == pytest.approx([final.mean(), of(final), 5])


def test_the_command_writes_each_format_with_the_best_in_bold(out, capsys):
    run(out, "name=two columns=sequence measure=final_accuracy,forgetting spread=none")
    stem = out / "comparisons/two-digits-2+two-digits-5/final_accuracy+forgetting-by-sequence"
    numbers = pd.read_csv(f"{stem}.csv").filter(regex="(accuracy|forgetting)$")
    best = [
        numbers[name].idxmin() if "forg" in name else numbers[name].idxmax() for name in numbers
    ]
    wanted = {(row, f"{numbers.iloc[row, i]:.1f}") for i, row in enumerate(best)}
    rows = stem.with_suffix(".md").read_text().splitlines()[2:5]
    bold = {(i, cell) for i, row in enumerate(rows) for cell in re.findall(r"\*\*(.*?)\*\*", row)}
    assert bold == wanted
    assert stem.with_suffix(".tex").read_text().count(r"\bfseries") == 4
    printed = capsys.readouterr().out
    assert "±" not in printed
    assert all(f"{value:.1f}" in printed for value in numbers.to_numpy().flat)

    run(out, "name=two")
    assert stem.with_suffix(".tex").exists()
    assert {"ranking.tex", "table.tex", "pareto.pdf"} <= {p.name for p in stem.parent.iterdir()}
    assert not (stem.parent / "differences.csv").exists()  # nothing pairs two sequences


def test_a_grid_goes_across_in_order_and_a_method_outside_it_is_repeated(out):
    (findings,) = map(Findings, load(out, "grid"))
    table = tables.grid(findings)
    assert [c.title for c in table.shown] == ["Method", "buffer=50", "buffer=200", "buffer=2000"]
    vanilla, er, _ = table.cells()
    assert len(set(vanilla[1:])) == 1
    assert "in several columns: vanilla." in table.caption
    final = seeds_of(out, "grid", "er buffer=200").final
    assert er[2] == f"{final.mean():.1f} ± {stats.tstd(final):.1f}"


def test_a_method_with_its_own_value_stands_only_in_that_column(out):
    table = paper_table(load(out, "grid", "er"), columns="buffer", spread="none")
    assert list(table["buffer=70"].dropna().index) == ["vanilla", "er"]
    assert table.loc["er", "buffer=70"] == pytest.approx(seeds_of(out, "er", "er").final.mean())


def test_a_column_never_mixes_protocols_and_a_cell_never_two_sweeps(out):
    table = paper_table(load(out, "steps-steps-30", "steps-steps-10"), columns="sequence")
    assert list(table)[::3] == ["digits-2, steps=10", "digits-2, steps=30"]
    table = paper_table(load(out, "two-digits-2", "apart"), methods="ewc,l2")
    assert list(table.index) == ["ewc (two-digits-2)", "ewc (apart)", "l2"]
    table = paper_table(load(out, "grid"), columns="sequence", methods="er")
    assert list(table.index) == ["er buffer=2000", "er buffer=50", "er buffer=200"]


def test_the_figure_draws_the_measure_against_the_grids_values(out):
    (axes,) = sweep.load(out / "grid").figure("grid").axes
    wanted = [[n, seeds_of(out, "grid", f"er buffer={n}").final.mean()] for n in (50, 200, 2000)]
    np.testing.assert_allclose(axes.containers[0].lines[0].get_xydata().astype(float), wanted)
    assert (axes.get_xscale(), axes.get_xlabel()) == ("log", "buffer")
    level = seeds_of(out, "grid", "vanilla").final.mean()
    assert list(axes.lines[0].get_ydata()) == pytest.approx([level] * 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("columns", "ticks", "count"),
    [
        (("norm_stats",), ["shared", "per-task"], 1),
        (("norm_stats", "ewc.strength"), ["1", "1e3"], 2),
    ],
)
def test_a_grid_of_names_and_of_two_keys(out, columns, ticks, count):
    layout = PaperLayout([*map(Findings, load(out, "named"))], PaperKeys(columns))
    grid = live_figure(grid_chart(layout, "grid")).axes
    assert ([label.get_text() for label in grid[-1].get_xticklabels()], len(grid)) == (ticks, count)


def test_a_comparison_draws_a_protocols_field_and_pairs_the_seeds(out, capsys):
    run(out, "name=steps")
    folder = out / "comparisons/steps-steps-30+steps-steps-10"
    long, short = (seeds_of(out, f"steps-steps-{n}", "ewc").final for n in (30, 10))
    drawn = pd.read_csv(folder / "grid.csv").query("method == 'ewc'")
    assert list(drawn["protocol.steps"]) == [10, 30]
    assert list(drawn["mean"]) == pytest.approx([short.mean(), long.mean()])
    found = pd.read_csv(folder / "differences.csv").query("measure == 'final_accuracy'")
    assert list(found["second"]) == ["vanilla (steps-steps-10)", "ewc (steps-steps-10)"]
    assert "Paired differences" in capsys.readouterr().out


def test_differences_need_shared_seeds_and_are_corrected_together(out):
    table = differences_between([*map(Findings, load(out, "two-digits-2", "lwf", "apart"))])
    found = pd.DataFrame(table.numbers()).query("measure == 'final_accuracy'").set_index("first")
    assert (len(found), set(found["second"])) == (3, {"lwf (lwf)"})
    ours, theirs = seeds_of(out, "two-digits-2", "ewc").final, seeds_of(out, "lwf", "lwf").final
    gaps, row = ours - theirs, found.loc["ewc (two-digits-2)"]
    assert margin_by_hand(gaps, 500, row["p"]) == pytest.approx(abs(gaps.mean()))
    wanted = gaps.mean() + np.array([-1, 1]) * margin_by_hand(gaps, 500, row["level"])
    assert list(row[["difference_low", "difference_high"]]) == pytest.approx(wanted)
    assert found["p_holm"].min() == pytest.approx(min(1, 3 * found["p"].min()))


def test_a_lost_result_is_a_dash_with_its_reason_and_splits_never_mix(tmp_path):
    verdicts = {("l2", "confirm", None, 1000): "diverged"}
    confirmed = Findings(Factory(tmp_path / "a", verdicts=verdicts).sweep(trials=1))
    searched = Findings(Factory(tmp_path / "b", ("mas",)).sweep(trials=1, confirm=0))
    table = wide_table(PaperLayout([confirmed, searched], PaperKeys()), "table")
    assert [row[0] for row in table.cells() if row[1] == "–"] == ["l2", "mas"]
    assert "l2 at toy (1 of 5 diverged) and mas at toy (unconfirmed)" in table.caption
    alone = wide_table(PaperLayout([searched], PaperKeys()), "table")
    assert "validation split" in alone.caption
    assert re.fullmatch(r"[\d.]+", alone.cells()[0][1])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("columns=bufer", "Did you mean 'buffer'"),
        ("columns=protocol.stepz", "Did you mean 'protocol.steps'"),
        ("columns=xyz", r"must be sequence, .* had a grid \(buffer\)\.$"),
        ("measure=final_acc", "Did you mean 'final_accuracy'"),
        ("measure=kl_drift", "not measured"),
        ("spread=std", "spread: Unknown value 'std'"),
        ("methods=er,ewc", "Unknown method 'ewc'"),
    ],
)
def test_bad_input_writes_nothing(out, keys, message):
    with pytest.raises(InputError, match=message):
        run(out, f"name=grid {keys}")
    assert not (out / "comparisons/grid").exists()


@pytest.mark.browser
def test_it_compiles_whatever_the_names(tmp_path):
    results = Factory(tmp_path / "s", HOSTILE, confirm_on=("a_b%", "[c]")).sweep(trials=1)
    table = wide_table(PaperLayout([Findings(results)], PaperKeys()), "table").latex()
    start = r"\documentclass{article}\usepackage{booktabs}\showoutput\begin{document}\begin{table}"
    (tmp_path / "paper.tex").write_text(start + table[2:] + r"\end{table}\end{document}")
    command = ["pdflatex", "-interaction=batchmode", "-halt-on-error", "paper.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
    assert (tmp_path / "paper.log").read_text(errors="replace").count(r"\OMS/cmsy/b/n/10 ") == 2
