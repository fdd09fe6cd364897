"""The report calls an option searched only if it varied, and keeps one colour for a method."""

import io

import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from rich.console import Console

from sweep.cli.overview import print_spaces
from sweep.report import PaperKeys, notes, tables
from sweep.report.figures.grid import grid_chart
from sweep.report.figures.styles import styles_of
from sweep.report.findings import Findings
from sweep.report.importance import importances
from sweep.report.page import page
from sweep.report.page.provenance import provenance
from sweep.report.paper import PaperLayout
from sweep.report.summary import print_answer
from sweep.results.describe import searched
from tests.sweep.in_process import drive, launch, plan
from tests.sweep.report.factory import HOSTILE, Factory

KEYS = "seq=digits-2", "protocol=quick", "protocol.scenario=class", "repeats=0"


def printed(write):
    write(Console(file=(text := io.StringIO()), width=300))
    return " ".join(text.getvalue().split())


def test_an_option_that_the_ladder_left_no_trial_for_is_not_called_searched(tmp_path, caplog):
    job = plan(*KEYS, "methods=derpp", "trials=8", "ladder=8", "confirm=0", f"out={tmp_path}")
    assert "derpp.beta" not in printed(lambda console: print_spaces(job, console))
    assert "none varies derpp.beta" in caplog.text
    findings = Findings(results := drive(job).results)
    strength, fixed, _ = provenance(findings)["Method derpp"]
    assert strength == "Searched: derpp.strength from 0.03 to 3, logarithmic, at 8 values"
    assert "derpp.beta=0.5" in fixed
    assert searched(results, results.trials()[0]) == "strength=0.03"
    assert importances(findings, findings.methods[0]) == {}
    said = "derpp was tried only with derpp.beta=0.5, because the ladder of strengths took all 8"
    assert said in printed(lambda console: print_answer(results, console))
    assert said in tables.ranking(findings).caption


def test_the_default_budget_searches_it(tmp_path):
    findings = Findings(launch(*KEYS, "methods=derpp", "confirm=0", f"out={tmp_path}").results)
    assert provenance(findings)["Method derpp"][1].startswith("Searched: derpp.beta from")
    assert notes.unsearched(findings) == []


@pytest.mark.parametrize("methods", [(), ("derpp",)])
def test_a_method_has_one_colour_at_every_value_of_a_grid_and_in_its_figure(tmp_path, methods):
    keys = "methods=vanilla,er,derpp,lwf", "grid.buffer=20,100", "seeds=0", "confirm=1"
    findings = Findings(launch(*KEYS[:3], *keys, f"out={tmp_path}").results)
    styles = styles_of(method.study for method in findings.methods)
    colours = {(label.split()[0], style.colour.lower()) for label, style in styles.items()}
    assert len(colours) == len({colour for _, colour in colours}) == 4
    assert len({(style.colour, style.marker) for style in styles.values()}) == len(styles) == 6
    grid_chart(PaperLayout([findings], PaperKeys(methods=methods)), "grid").draw(figure := Figure())
    (legend,) = figure.legends
    names = [text.get_text() for text in legend.get_texts()]
    drawn = dict(zip(names, (to_hex(h.get_color()) for h in legend.legend_handles), strict=True))
    assert drawn == {name: colour for name, colour in colours if name in (methods or name)}


def test_what_was_left_out_of_the_data_is_in_every_output(tmp_path):
    results = Factory(tmp_path / "s", on_disk=False).sweep(trials=2, confirm=1)
    note = f"3 copies of test images were left out of {HOSTILE[0]}."
    results.save(results.sequences["toy"].replace(notes=(note,)))
    findings = Findings(results)
    assert note in printed(lambda console: print_answer(results, console))
    assert note in tables.ranking(findings).caption
    assert note in notes.caveats(findings)
    html = page(findings, [], []).decode()
    assert "<li>3 copies of test images were left out of &lt;/script&gt;" in html
