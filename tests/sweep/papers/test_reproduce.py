"""`sweep.reproduce`, on stand-ins for the data sets."""

import re
import shlex
from contextlib import nullcontext
from itertools import groupby
from statistics import fmean
from types import SimpleNamespace

import pandas as pd
import pytest
from scipy import stats

from clmodels import InputError, get_protocol
from clmodels.methods import default_options
from sweep.cli import reproducing
from sweep.cli.console import make_console
from sweep.keys.spelling import spell
from sweep.papers.request import read_request
from sweep.papers.thesis import find_in_thesis
from sweep.papers.thesis_report import Estimate, TableEntry
from sweep.plan.cost import count_steps
from sweep.results.commands import resume_command
from sweep.results.trials import Results
from sweep.store.folder import Store
from tests.clmodels.data.samples import write_stand_ins
from tests.commands import run
from tests.sweep.formula import Formula
from tests.sweep.in_process import LAPTOP, drive, launch

pytestmark = pytest.mark.usefixtures("here")

SMALL = ["protocol.train_images=1", "protocol.image_size=8"]
SMALL += ["protocol.filters=2", "protocol.dense=4"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_stand_ins(tmp_path_factory.mktemp("data"))


@pytest.fixture
def reproduce(data, monkeypatch):
    """Runs the command with a list in Ray's place, and returns the specs that it trained."""
    monkeypatch.setattr(
        reproducing,
        "estimate",
        lambda plan, _place, runs, _timing: (count_steps(plan.job, runs), "at a second a step"),
    )
    # Each launch's own checks, report and MLflow runs would take most of the time.
    monkeypatch.setattr(reproducing, "check_before_launch", lambda *_: None)
    monkeypatch.setattr(reproducing, "write_final_report", lambda _: [])
    monkeypatch.setattr(reproducing.tracking, "following", nullcontext)

    def command(*arguments, **options):
        trained, command.jobs = [], []

        def train_and_follow(plans, *_):
            (plan,) = plans
            command.jobs.append(plan.job)
            done = drive(plan.job, **options)
            trained.extend(done.trained)
            return int(done.failed_runs > 0), [done.results]

        monkeypatch.setattr(reproducing, "train_and_follow", train_and_follow)
        small = SMALL[:2] if PAPER[0] in arguments else SMALL  # the paper's network is no cnn
        request = read_request([*arguments, *small, f"data={data}"])
        command.status = reproducing.Reproduction(request, LAPTOP, make_console()).run()
        return trained

    return command


def written(here, name):
    (path,) = here.glob(f"runs/reproduced/{name}-*/{name}.csv")
    return pd.read_csv(path)


def sweep_named(here, pattern):
    (folder,) = here.glob(f"runs/{pattern}")
    return Results.load(Store(folder))


@pytest.mark.slow
def test_every_table_gets_all_its_cells(here, reproduce):
    reproduce("table=all", "seeds=1", "protocol=thesis")
    of_thesis = find_in_thesis("table", ("all",))
    numbers = ["3.1", "3.2", "3.3", "4.1", "4.2", "5.1", "5.2", "5.3", "5.4", "5.5"]
    assert [item.number for item in of_thesis] == numbers
    for item in of_thesis:
        table = written(here, f"table-{item.number}")
        table = table[table.measure.isin(list(item.published))]
        assert len(table) == len(item.published) * len(item.methods) * len(item.sequences)
        assert table.ours.notna().all()
        assert table.thesis.isna().tolist() == table.method.str.contains("statistics").tolist()


def test_the_thesiss_settings_are_the_librarys_defaults_but_where_it_says_otherwise():
    differing = set()
    for item in find_in_thesis("table", ("all",)):
        protocol = get_protocol(item.experiment.protocol)
        for row in item.experiment.rows.values():
            defaults = default_options(row.method, protocol)
            strengths = {key: value for key, value in row.pins.items() if key.endswith("strength")}
            differing |= {row.label for key in strengths if float(strengths[key]) != defaults[key]}
    assert differing == {"ewc+open-set"}


def test_quick_carries_the_best_strength_on_c10_2_to_every_row_that_shares_it(here, reproduce):
    trained = reproduce("table=5.2", "seq=sv-m", "methods=ewc,ewc+replay 5%", "seeds=2")
    tuning = [spec for spec in trained if spec.phase == "search"]
    assert {(spec.sequence, spec.method) for spec in tuning} == {("c10-2", None), ("c10-2", "ewc")}
    trials = sweep_named(here, "*tuning*").trials()
    best = max(trials, key=lambda trial: trial.means["validation"]["final_accuracy"])
    assert 0 < best.number < len(trials) - 1
    cells = [spec for spec in trained if spec.phase == "confirm" and spec.method]
    assert {(spec.method, spec.sequence, spec.seed) for spec in cells} == {
        (method, "sv-m", seed) for method in ("ewc", "ewc+replay") for seed in (1000, 1001)
    }
    assert {spec.setting["ewc.strength"] for spec in cells} == {best.record.setting["ewc.strength"]}
    assert cells[-1].setting["replay.budget"] == 5
    caption = next(here.glob("runs/reproduced/*/table-5.2.md")).read_text()
    assert f"ewc {spell(best.record.setting['ewc.strength'])}." in caption


def test_the_thesiss_protocol_tunes_nothing_and_long_sequences_differ(here, reproduce):
    keys = ["seq=k-2,diverse-2", "methods=activations-average", "seeds=1", "protocol=thesis"]
    trained = [spec for spec in reproduce("table=3.1", *keys) if spec.method]
    options = ["activations-average.strength", "activations-average.alpha"]
    found = {spec.sequence: [spec.setting[key] for key in options] for spec in trained}
    assert found == {"k-2": [10, 1], "diverse-2": [100, 0.5]}
    protocols = [run.protocol for run in sweep_named(here, "reproduce-*").runs.values()]
    assert {(each.activation, each.steps) for each in protocols} == {("relu", 400), ("relu", 200)}


def test_a_tuned_strength_is_tenfold_on_long_sequences_as_the_thesiss_is(reproduce):
    trained = reproduce("table=3.1", "seq=k-2,diverse-2", "methods=activations-average", "seeds=1")
    cells = {each.sequence: each.setting for each in trained if each.phase == "confirm"}
    short, long = (cells[name]["activations-average.strength"] for name in ("k-2", "diverse-2"))
    assert long == pytest.approx(10 * short)


@pytest.mark.parametrize(
    ("table", "field", "value"), [("3.1", "activation", "relu"), ("5.5", "warmup_steps", 17)]
)
def test_quick_keeps_the_relu_or_the_warm_up(table, field, value, here, reproduce):
    reproduce(f"table={table}", "methods=vanilla", "seeds=1")
    assert getattr(sweep_named(here, "reproduce-*").header.protocol, field) == value


def test_intransigence_is_also_given_above_vanillas(here, reproduce):
    reproduce("table=4.2", "seq=c10-k", "methods=l2", "protocol=thesis", "seeds=3")
    table = written(here, "table-4.2").set_index(["measure", "method"])
    trials = {trial.study.label: trial for trial in sweep_named(here, "reproduce-*").trials()}
    l2, vanilla = (
        [figures["intransigence"] for figures in trials[name].samples["test"].values()]
        for name in ("l2", "vanilla")
    )
    own, above = table.loc["intransigence", "l2"], table.loc["intransigence_above_vanilla", "l2"]
    assert [own.ours_low, own.ours_high] == pytest.approx(
        stats.t.interval(0.95, 2, fmean(l2), stats.sem(l2))
    )
    assert above.ours == pytest.approx(fmean(l2) - fmean(vanilla))
    assert above.ours_high - above.ours_low == pytest.approx(0, abs=1e-9)  # paired by seed
    assert (own.thesis, above.thesis) == (20.4, 23.5)


@pytest.mark.parametrize(
    ("ours", "text"),
    [
        (Estimate(10, 2), "10.0 ± 2.0 (8.0)"),
        (Estimate(10, 1.9), "10.0 ± 1.9 (8.0)†"),
        (Estimate(6, 1.9), "6.0 ± 1.9 (8.0)†"),
        (Estimate(10), "10.0 (8.0)"),
    ],
)
def test_a_miss_is_marked(ours, text):
    assert TableEntry("forgetting", "ewc", "c10-k-2", ours, 8.0).text(mark_misses=True) == text


def test_it_says_its_cost_first_and_tables_share_their_runs(here, reproduce, capsys):
    keys = ["seq=c10-k", "methods=vanilla,lwf", "seeds=2"]
    assert not reproduce("table=4.1,4.2,5.1", *keys, "dry_run=true")
    said = capsys.readouterr().out
    assert not list(here.iterdir())
    trained = reproduce("table=4.1", *keys)
    steps = sum(100 * {"c10-2": 5, "c10-k": 2}[spec.sequence] for spec in trained)
    assert f"{len(trained)} runs are left" in said
    assert f"The estimate is {steps / 3600:.1f} h of training" in said
    assert not reproduce("table=4.2,5.1", *keys)
    assert "All runs are already done" in capsys.readouterr().out
    assert len(reproduce("table=4.1", "seq=c10-k", "methods=lwf", "seeds=3")) == 2


def test_a_stopped_one_says_so_and_resumes(here, reproduce, capsys):
    keys = ["table=5.1", "seq=c10-k", "protocol=thesis", "seeds=2"]
    first = reproduce(*keys, stop_after=5)
    assert written(here, "table-5.1").note.fillna("").tolist() == ["", "unfinished"]
    assert re.search("To resume:\n  python -m sweep.reproduce table=5.1", capsys.readouterr().out)
    assert len(first + reproduce(*keys)) == 6
    assert written(here, "table-5.1").ours.notna().all()
    (config,) = here.glob("runs/reproduced/configs/*.yaml")
    assert not launch(f"config={config}").trained
    assert not launch(*shlex.split(resume_command(sweep_named(here, "reproduce-*")))[3:]).trained


@pytest.mark.parametrize(("verdict", "status"), [("diverged", 0), ("failed", 1)])
def test_a_lost_run_leaves_its_cell_without_a_figure(verdict, status, here, reproduce):
    class Losing(Formula):
        def verdict(self, spec):
            return verdict if (spec.method, spec.seed) == ("lwf", 1001) else "complete"

    reproduce("table=5.1", "seq=c10-k", "protocol=thesis", "seeds=3", trainer=Losing)
    lwf = written(here, "table-5.1").iloc[1]
    assert (pd.isna(lwf.ours), lwf.note, reproduce.status) == (True, f"1 of 3 {verdict}", status)


def test_a_failed_run_does_not_hold_up_the_next_table(here, reproduce):
    class Failing(Formula):
        def verdict(self, spec):
            return "failed" if spec.method == "lwf" else "complete"

    keys = ["seq=c10-k,c100-50", "protocol=thesis", "seeds=1"]
    reproduce("table=5.1,5.4", *keys, trainer=Failing)
    assert reproduce.status == 1
    assert written(here, "table-5.4").ours.notna().all()


def test_time_budget_covers_all_launches(reproduce, monkeypatch, capsys):
    clock = iter([0, 40, 70])
    monkeypatch.setattr(reproducing, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    trained = reproduce("table=5.1", "seq=c10-k", "time_budget=1m")
    assert {spec.phase for spec in trained} == {"search"}
    assert [job.where.scheduling.time_budget for job in reproduce.jobs] == ["20.0s"]
    assert "The experiment is unfinished" in capsys.readouterr().out


def test_a_part_leaves_the_whole_table_alone(here, reproduce):
    for narrowing in ("methods=all", "seq=c10-k"):
        reproduce("table=5.1", narrowing, "protocol=thesis", "seeds=1")
    tables = [pd.read_csv(path) for path in here.glob("runs/reproduced/*/table-5.1.csv")]
    assert sorted(map(len, tables)) == [2, 8]


def test_unlike_results_are_refused_with_a_key_that_it_has(reproduce):
    keys = ["table=5.1", "seq=c10-k", "protocol=thesis", "seeds=1"]
    reproduce(*keys)
    with pytest.raises(InputError, match=r"precision.*Choose another folder with out=\.$"):
        reproduce(*keys, "precision=tf32")


@pytest.mark.parametrize(("table", "as_published"), [("4.1", True), ("3.1", False)])
def test_400_steps_are_the_thesiss_only_without_long_sequences(table, as_published):
    request = read_request([f"table={table}", "protocol.steps=400"])
    assert request.launches(request.of_thesis[0].experiment, "thesis").as_published == as_published


def test_runs_of_one_seed_and_sequence_go_together(reproduce):
    trained = reproduce("table=5.1", "seq=c10-k,sv-m", "protocol=thesis", "seeds=2")
    groups = [key for key, _ in groupby((spec.sequence, spec.seed) for spec in trained)]
    assert len(groups) == 4


@pytest.mark.parametrize("runs", [0, 1, 5])
def test_a_figure_can_be_stopped_at_any_time(runs, reproduce, capsys):
    reproduce("figure=4.9", "methods=ewc", "seeds=2", stop_after=runs)
    assert "The experiment is unfinished" in capsys.readouterr().out


def test_the_figure_has_each_ladder_and_the_thesiss_point(here, reproduce):
    reproduce("figure=4.9", "methods=ewc", "seeds=2")
    ewc = written(here, "figure-4.9").query("method == 'ewc'")
    assert ewc.source.tolist() == ["ours"] * 7 + ["thesis"]
    assert ewc.forgetting[:7].is_monotonic_decreasing
    assert ewc[["forgetting", "intransigence_above_vanilla"]].iloc[-1].tolist() == [8.0, 1.0]
    assert next(here.glob("runs/reproduced/*/figure-4.9.pdf")).read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a table or a figure"),
        (["table=4.3"], "Unknown table '4.3'"),
        (["figure=4.1"], "Did you mean '4.9'"),
        (["table=4.1", "seq=k-m-f"], "Unknown sequence 'k-m-f'"),
        (["table=4.1", "methods=ewk"], "Did you mean 'ewc'"),
        (["table=4.1,5.2", "methods=aux-s", "seq=k-m-f"], "None of these tables"),
        (["table=4.1", "ewc.strength=1"], "ewc.strength"),
        (["table=4.1", "protocol=fast"], "auto.*quick.*thesis"),
        (["table=4.1", "seeds=0"], "seeds=0"),
        (["table=4.1", "time_budget=soon"], "90s, 45m"),
        (["table=5.1,5.5", "protocol.steps=5"], "warmup_steps"),
    ],
)
def test_bad_input_is_named_before_anything_is_trained(arguments, message, here, reproduce):
    with pytest.raises(InputError, match=message):
        reproduce(*arguments)
    assert not list(here.iterdir())


@pytest.mark.slow
def test_as_a_user_runs_it(here, data):
    keys = ["table=5.1", "seq=c10-k", "protocol=thesis", "seeds=2", "cluster=local", "cpus=1"]
    done = run("reproduce", *keys, *SMALL, "protocol.steps=2", f"data={data}", cwd=here)
    assert done.stdout.index("of training") < done.stdout.index("Training ")
    assert re.search(r"^lwf +-?[\d.]+ ± [\d.]+ \(18\.3\)", done.stdout, re.M)
    (warning,) = done.stderr.splitlines()  # two steps teach nothing
    assert "the reference is no better than a guess" in warning
    (folder,) = here.glob("runs/reproduce-forgetting-thesis-*")
    assert (folder / "report/pareto.png").exists()
    assert "finished, 4 of 4 runs" in run("status", "cluster=local", cwd=here).stdout


class LwfOnlyHurts(Formula):
    def train(self, spec, checkpoint):
        for finished in super().train(spec, checkpoint):
            for scores in finished.record.outcome.scores.values():
                if spec.method == "lwf":
                    scores.accuracy[-1][-1] -= 1e3 * spec.setting["lwf.strength"]
            yield finished


def test_the_caption_names_a_method_that_tuning_all_but_switched_off(here, reproduce):
    reproduce("table=4.1", "seq=c10-2", "methods=ewc,lwf", "seeds=1", trainer=LwfOnlyHurts)
    (table,) = here.glob("runs/reproduced/table-4.1-*/*.md")
    assert "lwf 0.01. For lwf this is the lowest strength tried" in table.read_text()


PAPER = "paper=buzzega-2020", "seq=mnist-2", "seeds=2"


def test_a_papers_rows_are_trained_at_its_settings_and_compared(reproduce, here):
    trained = reproduce(*PAPER, "methods=der++ 500,joint")
    rows = {(spec.sequence, spec.method): spec.setting for spec in trained if spec.method}
    assert rows.keys() == {("mnist-2", "derpp"), ("mnist-10", "vanilla")}
    assert rows["mnist-2", "derpp"].items() >= {
        "derpp.buffer": 500, "derpp.strength": 1, "derpp.beta": 0.5, "learning_rate": 0.03,
    }.items()  # fmt: skip
    (path,) = here.glob("runs/reproduced/buzzega-2020-split-mnist-*/*.csv")
    table = pd.read_csv(path).set_index("method")
    assert table.published.to_dict() == {"joint": 95.57, "der++ 500": 91.0}
    assert [*table.difference] == pytest.approx([*(table.ours - table.published)], abs=0.01)
    assert [*table.close] == [abs(difference) <= 1.5 for difference in table.difference]
    assert reproduce(*PAPER, "methods=joint") == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["paper=buzzega"], "buzzega-2020"),
        (["paper=buzzega-2020", "table=4.1"], "paper"),
        (["paper=buzzega-2020", "seq=perm-mnist", "methods=a-gem"], "None of the paper's tables"),
    ],
)
def test_a_bad_request_for_a_paper_is_refused(reproduce, keys, message):
    with pytest.raises(InputError, match=message):
        reproduce(*keys)
