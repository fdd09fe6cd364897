"""What is shown while a sweep runs, looked at after every run so that no moment is missed."""

import io
import math

import pytest
from rich.console import Console

from sweep.cli.following import ProgressView
from sweep.cli.live_progress import Display
from sweep.plan.build import make_plan
from sweep.plan.request import read_requests
from tests.commands import TINY
from tests.sweep.formula import Formula
from tests.sweep.in_process import LAPTOP, drive


@pytest.mark.slow
@pytest.mark.parametrize(("soon", "written"), [(0, True), (math.inf, False)])
def test_a_preliminary_report_is_written_once_unless_the_end_is_near(
    tmp_path, monkeypatch, soon, written
):
    monkeypatch.setattr("sweep.cli.following.SOON_SECONDS", soon)
    (request,) = read_requests(
        [*TINY, f"out={tmp_path}", "methods=vanilla", "seeds=1", "confirm=2"]
    )
    plan, console = make_plan(request, LAPTOP), Console(file=io.StringIO())
    view, reported = ProgressView(plan, Display(console), console), {}

    class Watched(Formula):
        def train(self, spec, checkpoint):
            view.update()
            reported[spec.phase] = (plan.job.folder / "report/index.html").exists()
            return super().train(spec, checkpoint)

    drive(plan.job, Watched, at_once=1)
    assert reported == {"search": False, "confirm": written}
    assert console.file.getvalue().count("A preliminary report") == written
