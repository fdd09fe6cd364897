import pytest

from clmodels import InputError
from tests.commands import run
from tests.sweep.in_process import plan

SEQ = "seq=digits-2"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "seq is required"),
        ([SEQ, "trails=3"], "Did you mean 'trials'"),
        ([SEQ, "steps=3"], "Did you mean 'protocol.steps'"),
        ([SEQ, "protocol.step=3"], "Did you mean 'protocol.steps'"),
        (["seq=c10-k2"], "Did you mean 'c10-k-2'"),
        ([SEQ, "methods=ewk"], "Did you mean 'ewc'"),
        ([SEQ, "ewc.strenght=1"], "Did you mean 'ewc.strength'"),
        ([SEQ, "ecw.strength=1"], "Did you mean 'ewc'"),
        ([SEQ, "protocol=quik"], "Did you mean 'quick'"),
        ([SEQ, "objectives=forgeting,confusion"], "Did you mean 'forgetting'"),
        ([SEQ, "objectives=forgetting,forgetting"], "two different measures"),
        ([SEQ, "objectives=forgetting,confusion,seconds"], "one measure or two"),
        ([SEQ, "rank_by=final_acuracy"], "Did you mean 'final_accuracy'"),
        ([SEQ, "rank_by=kl_drift"], "needs kl_drift among the objectives"),
        ([SEQ, "seeds=2", "repeats=3"], "repeats needs seeds=auto"),
        ([SEQ, "trials=0"], "trials=0.*at least 1, at most 100000"),
        ([SEQ, "trials=2.5"], "whole number"),
        ([SEQ, "ewc.strength=-1"], "ewc.strength=-1.*0"),
        ([SEQ, "ewc.strength=nan"], "ewc.strength=nan"),
        ([SEQ, "norm_stats=none"], "shared.*per-task.*frozen"),
        ([SEQ, "si.strength=1"], "si, which is not among the methods"),
        ([SEQ, "methods=ewc,EWC"], "ewc twice"),
        ([SEQ, "methods=vanilla+ewc"], "makes no sense"),
        ([SEQ, "methods=gone.py:Mine"], r"gone\.py"),
        ([SEQ, "trials=2", "trials=3"], "given twice"),
        ([SEQ, "trials", "=", "3"], "key=value"),
        ([SEQ, "tune_tasks=6"], "has 5 tasks"),
        ([SEQ, "time_budget=soon"], "90s, 45m"),
        ([SEQ, "redo=si"], "method to redo"),
        ([SEQ, "space=gone.yaml"], "no such file"),
        ([SEQ, "config=gone.yaml"], r"gone\.yaml"),
        ([SEQ, "gpus_per_trial=0.5"], "No node can train a run"),
        ([SEQ, "confirm=0", "confirm_on=k-2"], "confirm=0 skips"),
        ([SEQ, "seeds=0", "confirm=0"], "Set one of them to 1 or more"),
        ([SEQ, "seeds=0", "tune_tasks=2"], "seeds=0 skips the search"),
        *(([SEQ, f"name={name}"], "name=") for name in ("..", "../x", "/x", "a\\b", "mlflow.db")),
        *(
            ([SEQ, f"name={name}"], "reserved for other files")
            for name in ("Reproduced", "comparisons")
        ),
        ([SEQ, "name="], "name= has no value"),
        ([SEQ, "out="], "out= has no value"),
    ],
)
def test_the_cause_is_named_and_nothing_is_written(here, arguments, message):
    with pytest.raises(InputError, match=message):
        plan(*arguments)
    assert not list(here.iterdir())


def test_redo_in_a_config_file_is_refused_since_every_resume_would_obey_it(here):
    (here / "c.yaml").write_text("seq: digits-2\nredo: ewc\n")
    with pytest.raises(InputError, match="redo is not allowed in a config file"):
        plan("config=c.yaml")


def test_a_folder_with_other_files_is_not_taken_for_a_sweep(here):
    (here / "runs/notes").mkdir(parents=True)
    (here / "runs/notes/todo.txt").touch()
    with pytest.raises(InputError, match="contains other files"):
        plan(SEQ, "name=notes")
    with pytest.raises(InputError, match="is a file"):
        plan(SEQ, "out=runs/notes/todo.txt")


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        ("launch", [SEQ, "trails=3"], "Did you mean 'trials'"),
        ("launch", [SEQ, "methods=ewk", "cluster=local"], "Did you mean 'ewc'"),
        ("launch", ["seq=k-2", "data=nothing", "cluster=local"], "kmnist"),
        ("train", ["seq=digit-2"], "Did you mean 'digits-2'"),
        ("status", ["cluster=local"], "There is no sweep in runs"),
        ("stop", ["cluster=local", "down=true"], "needs a running cluster"),
    ],
)
@pytest.mark.slow
def test_a_command_ends_with_status_2_and_no_traceback(here, command, arguments, message):
    stderr = run(command, *arguments, cwd=here, status=2).stderr
    assert message in stderr
    assert "Traceback" not in stderr
    assert not [path for path in here.rglob("*") if path.is_file()]
    assert not (here / "runs").exists()
