"""A reference that is no better than a guess gives no intransigence, and the sweep goes on.

So does a sweep that trains no reference.
"""

import io
import shlex
from dataclasses import replace

import pytest
from rich.console import Console

from clmodels.errors import InputError
from sweep import train
from sweep.plan.cost import planned_runs
from sweep.report import notes, paper_table, tables, trials_table
from sweep.report.commands import longer_reference
from sweep.report.dataframes import runs_frame
from sweep.report.findings import Findings
from sweep.report.hypervolume import volumes, worst_point
from sweep.report.page import page
from sweep.report.ranking import rankings
from sweep.report.summary import print_summary
from sweep.results.progress import measure_progress
from sweep.search.sampler import Sampler
from sweep.search.study import rebuild
from sweep.tracking.contents import trial_run, trial_version
from sweep.worker.messages import Finished
from tests.sweep.formula import Formula
from tests.sweep.in_process import drive, launch, plan

KEYS = "seq=digits-2", "protocol=quick", "methods=vanilla,l2", "trials=7", "repeats=0", "confirm=2"


def guessing_on(*seeds):
    class Guessing(Formula):
        def train(self, spec, checkpoint):
            (finished,) = super().train(spec, checkpoint)
            outcome = finished.record.outcome
            if not spec.study and spec.seed in seeds:
                rows = [[50.0, 51.0, 49.0, 50.0, 96.0]]
                scores = {k: replace(each, accuracy=rows) for k, each in outcome.scores.items()}
                outcome = replace(outcome, scores=scores, steps=[100] * 5)
            yield Finished(finished.record.replace(outcome=outcome))

    return Guessing


def test_one_seed_at_chance_puts_the_learning_accuracy_in_its_place(tmp_path, caplog):
    results = launch(*KEYS, f"out={tmp_path}", trainer=guessing_on(3)).results
    assert caplog.text.count("no better than a guess on 4 of 5 tasks") == 1
    findings, trials = Findings(results), trials_table(results)
    assert findings.objectives == ("forgetting", "learning_accuracy")
    assert [each.method.label for each in rankings(findings)[0].ranked] == ["l2", "vanilla"]
    assert trials["learning_accuracy"].between(60, 95).all()
    assert trials["intransigence"].isna().tolist() == [
        3 in trial.seeds for method in findings.methods for trial in results.trials(method.study)
    ]
    l2 = findings.methods[1]
    logged = {name for name, _, _ in trial_run(findings, l2, l2.search[3], []).points}
    assert "intransigence" not in logged
    assert "learning_accuracy" in logged
    assert [d.name for d in rebuild(results, l2.study).directions] == ["MINIMIZE", "MAXIMIZE"]
    assert worst_point(findings) == {"forgetting": 50, "learning_accuracy": 50}
    assert volumes(l2, worst_point(findings))[-1] > 0

    all_tables = tables.all_tables(findings)
    assert not any("intransigence" in row for table in all_tables for row in table.rows)
    print_summary(results, Console(file=(printed := io.StringIO()), width=1000))
    why = "On seed 3 and the validation split of digits-2, the reference is no better than a guess"
    for text in (page(findings, [], all_tables).decode(), printed.getvalue()):
        assert why in " ".join(text.split())
        assert "protocol.reference_steps=2500" in text
    assert why in tables.ranking(findings).caption
    assert "method=vanilla seed=3" in longer_reference(findings)[0][1]


def test_the_sampler_never_mixes_the_two_measures(tmp_path, monkeypatch):
    launch(
        *KEYS[:3], "trials=3", "repeats=0", "confirm=0", f"out={tmp_path}", trainer=guessing_on(3)
    )
    told, tell = {}, Sampler.tell

    def recording(self, setting, losses):
        told.setdefault(self, []).append(losses[1])
        tell(self, setting, losses)

    monkeypatch.setattr(Sampler, "tell", recording)
    launch(*KEYS, f"out={tmp_path}", trainer=guessing_on(3))
    *_, before, after = (values for values in told.values() if len(values) > 1)
    assert len(before) == 3
    assert all(value > 0 for value in before)
    assert len(after) == 7
    assert all(value < -60 for value in after)


def test_a_test_score_at_chance_changes_the_report_but_no_choice(tmp_path):
    keys = *KEYS, "rank_by=intransigence", f"out={tmp_path}"
    sound = Findings(launch(*keys, "name=sound").results)
    results = launch(*keys, trainer=guessing_on(1000, 1001)).results
    findings = Findings(results)
    assert (sound.rank_by, notes.unsound_reference(sound)) == ("intransigence", [])
    assert (results.rank_by, findings.rank_by) == ("intransigence", "learning_accuracy")
    for ours, theirs in zip(findings.methods, sound.methods, strict=True):
        assert ours.pick.record.setting == theirs.pick.record.setting
    ranks = [[(s.method.label, s.rank) for s in rankings(f)[0].ranked] for f in (sound, findings)]
    assert ranks[0] == ranks[1]
    with pytest.raises(InputError, match=r"no better than a guess.*measure=learning_accuracy"):
        paper_table([results], measure="intransigence")


def test_one_run_leaves_it_out_and_says_why(capsys):
    keys = "seq=digits-2 protocol=quick protocol.steps=2 protocol.learning_rate=1e-12"
    train.main(shlex.split(keys))
    printed = capsys.readouterr().out
    names = [line.split()[0] for line in printed.splitlines() if line.strip()]
    assert "learning_accuracy" in names
    assert "intransigence" not in names
    assert "no better than a guess" in printed
    assert "protocol.reference_steps" in printed


SMALL = (*KEYS[:3], "seeds=1", "trials=2", "confirm=2", "confirm_points=1")
ACCURACY = (*SMALL, "objectives=final_accuracy,forgetting", "name=s")


def test_a_sweep_that_needs_no_reference_trains_none_and_is_complete(here):
    job = plan(*ACCURACY)
    done = drive(job)
    results, findings = done.results, Findings(done.results)
    assert all(spec.method for spec in done.trained)
    assert all(kind.label for kind in planned_runs(job))
    assert measure_progress(results).done
    runs = runs_frame(findings)
    assert set(runs["state"]) == {"complete"}
    assert runs[["intransigence", "reference_accuracy"]].isna().all(axis=None)
    assert worst_point(findings) == {"final_accuracy": 50, "forgetting": 50}
    assert b"ntransigence" not in page(findings, [], tables.all_tables(findings))
    l2 = findings.methods[1]
    logged = {name for name, _, _ in trial_run(findings, l2, l2.confirmations[0], []).points}
    assert {"final_accuracy", "intransigence"} & logged == {"final_accuracy"}
    with pytest.raises(InputError, match="launch that sweep again with reference=true"):
        paper_table([results], measure="intransigence")

    with_one = Findings(launch(*ACCURACY[:-1], "reference=true").results)
    assert tables.ranking(findings).rows == tables.ranking(with_one).rows


@pytest.mark.parametrize("key", ["reference=true", "rank_by=intransigence"])
def test_a_later_launch_adds_the_references_of_all_methods(here, key):
    before = Findings(launch(*ACCURACY).results)
    later = launch("name=s", "methods=vanilla", key)
    assert not any(spec.method for spec in later.trained)
    assert trials_table(later.results)["intransigence"].notna().all()
    assert len(trials_table(later.results)) == len(trials_table(before.results))
    after = Findings(later.results)
    assert len({trial_version(each, each.methods[1].search[0]) for each in (before, after)}) == 2
    assert plan(*ACCURACY).launch.spec.reference


def test_a_confirmation_that_a_later_launch_leaves_out_stays_complete(here):
    launch(*ACCURACY)
    trials = trials_table(launch("name=s", "reference=true", "confirm=0").results)
    assert trials["intransigence"].isna().tolist() == (trials["phase"] == "confirm").tolist()
    assert set(trials["phase"]) == {"search", "confirm"}


@pytest.mark.parametrize("key", ["rank_by=intransigence", "protocol.reference_steps=9"])
def test_a_key_that_needs_the_reference_gets_it(here, key):
    assert not plan(*ACCURACY, "protocol.steps=9").launch.spec.reference
    assert plan(*ACCURACY, key).launch.spec.reference
    with pytest.raises(InputError, match="reference=false trains no reference, but"):
        plan(*ACCURACY, key, "reference=false")
