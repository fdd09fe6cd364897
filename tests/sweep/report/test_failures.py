"""Of a run without a result, the report gives the setting, the error, the log and the way on."""

import base64
import io
import re
import shlex
from html import unescape

import pytest
from rich.console import Console

from sweep import train
from sweep.errors import SweepError
from sweep.report.dataframes import runs_frame
from sweep.report.failures import failures_of
from sweep.report.findings import Findings
from sweep.report.page import page
from sweep.report.ranking import rankings
from sweep.report.summary import print_answer
from sweep.results.trials import Results
from sweep.store.files import write_atomically
from sweep.store.folder import Store
from sweep.tracking.contents import trial_run
from sweep.worker.messages import Finished
from sweep.worker.output import log_name
from tests.sweep.formula import Formula, strength_of
from tests.sweep.in_process import launch
from tests.sweep.report.factory import HOSTILE

KEYS = "seq=digits-2", "protocol=quick", "protocol.steps=2", "methods=l2", "trials=5", "seeds=1"
CAUSE = f"ValueError: {HOSTILE[0]} on two lines"
ERROR = f"""Traceback (most recent call last):
  File "mine.py", line 3, in extra_loss
    raise ValueError(text)
ValueError: {HOSTILE[0]}
on two lines
"""


def troubled(folder, verdict_of, error=ERROR):
    class Troubled(Formula):
        def train(self, spec, checkpoint):
            if not (verdict := verdict_of(spec)):
                yield from super().train(spec, checkpoint)
                return
            write_atomically(folder / log_name(spec), f"seed {spec.seed}\n{error}".encode())
            yield Finished(self.inputs.record(spec, verdict, error=error, log=log_name(spec)))

    return Troubled


def arguments_of(command):
    return shlex.split(command)[3:]


@pytest.mark.parametrize(
    ("verdict", "happened"),
    [("failed", "failed"), ("diverged", "diverged"), ("out-of-memory", "ran out of memory")],
)
def test_a_confirmation_without_a_result(tmp_path, capsys, verdict, happened):
    folder = tmp_path / "my runs" / "s"
    trainer = troubled(folder, lambda spec: spec.study and spec.seed > 1000 and verdict)
    keys = *KEYS, "confirm=3", "confirm_points=1", f"out={folder.parent}", "name=s"
    results = launch(*keys, trainer=trainer).results
    (failure,) = failures_of(results)
    (trial,) = results.trials(phase="confirm")
    title = f"{trial.name} {happened} in the confirmation on digits-2, on seeds 1001 and 1002"
    assert (failure.title, failure.cause) == (title, CAUSE)

    html = page(Findings(results), [], []).decode()
    section = html.partition('id="failures"')[2].partition("</section>")[0]
    assert HOSTILE[0] not in section
    (log,) = re.findall('href="data:text/plain;base64,(.*?)"', section)
    assert base64.b64decode(log).decode() == f"seed 1001\n{ERROR}"
    print_answer(results, Console(file=(printed := io.StringIO()), width=1000))
    commands = [command for _, command in failure.ways_on]
    logs = {unescape(section): failure.run.log, printed.getvalue(): str(folder / failure.run.log)}
    for text, log in logs.items():
        wanted = title, CAUSE, "l2.strength=", log, *commands
        assert all(" ".join(each.split()) in " ".join(text.split()) for each in wanted)

    for command in commands:
        if "sweep.train" in command:
            assert train.main([*arguments_of(command), "reference=false"]) == 0
            assert "seed=1001 split=test" in capsys.readouterr().out
        else:
            again = launch(*arguments_of(command))
            assert [spec.seed for spec in again.trained] == [1001, 1002]
            assert failures_of(again.results) == []


def test_each_kind_of_error_comes_before_any_repeat_of_one(tmp_path):
    def verdict_of(spec):
        strength = strength_of(spec.setting) or 0
        return "diverged" if strength > 5 else "failed" if 0.5 < strength < 5 else None

    space = tmp_path / "space.yaml"
    space.write_text("l2: {strength: {low: 0.01, high: 100, scale: log}}")
    keys = *KEYS, "confirm=0", f"space={space}", f"out={tmp_path}", "name=s"
    found = failures_of(launch(*keys, trainer=troubled(tmp_path / "s", verdict_of)).results)
    assert [each.title for each in found] == [
        "l2/2 failed in the search, on seed 0",
        "l2/3 diverged in the search, on seed 0",
        "l2/4 diverged in the search, on seed 0",
    ]
    assert "l2.strength=10 " in found[1].setting + " "
    assert found[1].ways_on[0][1].endswith(" learning_rate=3e-5")


def test_a_failed_reference_and_a_log_outside_the_folder(tmp_path):
    trainer = troubled(tmp_path / "s", lambda spec: not spec.study and "failed")
    with pytest.raises(SweepError, match="reference failed"):
        launch(*KEYS, "confirm=0", f"out={tmp_path}", "name=s", trainer=trainer)
    results = Results.load(Store(tmp_path / "s"))
    (failure,) = failures_of(results)
    assert (
        "The reference failed in the search, on seed 0" in page(Findings(results), [], []).decode()
    )
    assert failure.log.read_text().endswith(ERROR)

    (tmp_path / "private.txt").write_text("not the sweep's")
    failure.runs[0] = failure.run.replace(log="logs/../../private.txt")
    assert failure.log is None
    assert failures_of(launch(*arguments_of(failure.ways_on[1][1])).results) == []


def test_what_is_passed_on_has_no_path_of_the_owner(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    error = ERROR.replace("mine.py", f"{tmp_path}/mine.py") + f"in {tmp_path}/runs/s/inputs\n"
    short = ERROR.replace("mine.py", "~/mine.py") + "in inputs\n"
    trainer = troubled(
        tmp_path / "runs/s", lambda spec: spec.seed == 1001 and spec.study and "failed", error
    )
    findings = Findings(
        launch(*KEYS, "confirm=2", "confirm_points=1", "name=s", trainer=trainer).results
    )

    html = unescape(page(findings, [], []).decode())
    assert short in html
    assert str(tmp_path) not in html
    (log,) = re.findall('href="data:text/plain;base64,(.*?)"', html)
    assert base64.b64decode(log).decode() == f"seed 1001\n{short}"
    assert set(runs_frame(findings)["error"].dropna()) == {short}
    (method,) = findings.methods
    logged = repr(trial_run(findings, method, *method.confirmations, rankings(findings)))
    assert "~/mine.py" in logged
    assert str(tmp_path) not in logged
