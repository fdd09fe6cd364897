from dataclasses import replace

import pytest

import clmodels
from benchmarks.contributions import runs
from benchmarks.contributions.experiments import EXPERIMENTS, Experiment, Row
from benchmarks.contributions.tables import table
from clmodels.data import load_sequence
from clmodels.methods import make_method
from sweep.papers.thesis import find_in_thesis
from tests.benchmarks.bare import BARE
from tests.commands import ROOT, Command

STORED = ROOT / "benchmarks/contributions/runs.csv"


@pytest.mark.parametrize(
    ("name", "number", "label", "published"),
    [
        ("decoders-c10-k", "4.1", "aux-us batch-norm 1000", "aux-us"),
        ("decoders-c10-2", "4.1", "pre-us batch-norm", "pre-us"),
        ("open-set", "5.5", "ewc", "ewc"),
        ("open-set", "5.5", "ewc+open-set stl10", "ewc+open-set"),
        *(("separation", "3.1", label, label) for label in EXPERIMENTS["separation"].rows),
    ],
)
def test_a_row_has_the_settings_of_the_thesis(name, number, label, published):
    (item,), experiment = find_in_thesis("table", (number,)), EXPERIMENTS[name]
    theirs, ours = item.experiment.rows[published], experiment.rows[label]
    protocol = clmodels.get_protocol(item.experiment.protocol, experiment.seq)
    assert experiment.protocol_of(label, 128) == protocol
    wanted = make_method(theirs.method, theirs.pins | theirs.long, protocol)
    assert make_method(ours.method, ours.options, protocol).parts == wanted.parts


def test_a_run_is_stored_as_train_gives_it(tmp_path, monkeypatch):
    row = Row("l2", {"l2.strength": 3}, {"steps": 3, "image_size": 8})
    experiment = Experiment("digits-2", "quick", ("recalibrated_accuracy",), {"a, b": row})
    monkeypatch.setitem(EXPERIMENTS, "tiny", experiment)
    for seed in (1, 2):
        runs.append(
            tmp_path / "runs.csv", [runs.train("cpu", "float32", ("tiny", "a, b", 4, seed))]
        )
    protocol = replace(clmodels.get_protocol("quick"), filters=4, steps=3, image_size=8)
    wanted = clmodels.train("digits-2", "l2", row.options, protocol=protocol, seed=2, split="test")
    _, stored = runs.read(tmp_path / "runs.csv")
    assert (stored["row"], stored["seed"]) == ("a, b", 2)
    assert stored["confusion"] == pytest.approx(wanted.confusion, abs=1e-4)
    assert stored["learning_accuracy"] == pytest.approx(
        wanted.final_accuracy + wanted.forgetting * 4 / 5, abs=1e-4
    )
    tasks = load_sequence("digits-2").prepare(protocol, [2], ["test"]).tasks(2)
    assert stored["recalibrated_accuracy"] == pytest.approx(
        runs.recalibrated_accuracy(wanted.network, tasks), abs=1e-4
    )


def test_recalibrating_repairs_the_statistics_and_leaves_the_weights():
    protocol = replace(clmodels.get_protocol("quick"), filters=4, steps=30, image_size=8)
    sequence = load_sequence("digits-2")
    result = clmodels.train(
        sequence, "l2", {"l2.strength": 1e3}, protocol=protocol, split="test", reference=False
    )
    network, tasks = result.network, sequence.prepare(protocol, [0], ["test"]).tasks(0)
    weights = network.weights.vector.clone()
    found = runs.recalibrated_accuracy(network, tasks)
    assert found == pytest.approx(result.final_accuracy + result.forgetting * 4 / 5, abs=3)
    for statistic in network.statistics():
        statistic.add_(100)
    assert runs.recalibrated_accuracy(network, tasks) == found
    assert network.weights.vector.equal(weights)


def test_a_difference_uses_only_the_seeds_that_both_rows_have():
    by_seed = {"class-separation": {1: 10, 2: 20}, "ewc": {1: 11, 2: 23, 3: 26}}
    found = [
        {"experiment": "separation", "row": row, "filters": 16, "seed": seed}
        | dict.fromkeys(runs.MEASURES, value)
        for row, values in by_seed.items()
        for seed, value in values.items()
    ]
    del found[0]["recalibrated_accuracy"]
    both, one = "20.0 ± 19.7 (2.0 ± 12.7)", "20.0 ± 19.7 (3.0)"
    line = f"| 16 | ewc | class-separation | 3 | {both} | -2.0 ± 12.7 | {both} | {one} |"
    assert table("separation", found).splitlines()[-1] == line


@pytest.mark.slow
def test_stored_runs_are_printed_without_training_or_ray(tmp_path):
    (copy := tmp_path / "runs.csv").write_bytes(STORED.read_bytes())
    keys = "open-set", "--filters", "16", "--seeds", "1", "--rows", "vanilla"
    out = Command("benchmarks.contributions", str(copy), *keys, env=BARE).finish().stdout
    assert out.strip() == f"open-set\n\n{table('open-set', runs.read(STORED))}"
    assert copy.read_bytes() == STORED.read_bytes()
