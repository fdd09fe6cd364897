import pytest

from clmodels import InputError
from clmodels.methods import method_names
from sweep.keys.spec import Range
from sweep.keys.spelling import seconds, spell
from sweep.plan.machines import Place
from tests.sweep.in_process import plan
from tests.sweep.own_files import write_images, write_method

pytestmark = pytest.mark.usefixtures("here")

CLEAN = ("seq=digits-2", "methods=ewc,aux-us+replay", "ewc.strength=1e7", "protocol.steps=5")
CONFIG = """\
seq: digits-2
methods: [ewc, aux-us+replay]
ewc:
  strength: 1e7
protocol:
  steps: 5
"""


def meaning(job):
    return job.folder, job.header, [study.id for study in job.studies], job.launch.budgets


def space(job, label):
    (study,) = [study for study in job.studies if study.label == label]
    return job.launch.budgets[study.id].space


@pytest.mark.parametrize(
    "typed",
    [
        "seq=DIGITS-2 methods=EWC,Aux-Us+Replay EWC.Strength=10000000 Protocol.steps=5",
        "--seq digits-2 --methods ewc, aux_us + replay --ewc.strength=1E+7 --protocol.steps 5",
        "seq=digits_2 methods=ewc,aux-us+replay, ewc.strength=1.0e7 protocol.steps=5.0",
    ],
)
def test_arguments_as_people_type_them(typed):
    assert meaning(plan(*typed.split())) == meaning(plan(*CLEAN))


@pytest.mark.parametrize("form", ["[{}, {}]", "[ {} , {} ]", "['{}', \"{}\"]"])
@pytest.mark.parametrize("quoted", [True, False])
def test_lists_in_brackets_as_hydra_has_them(here, form, quoted):
    lists = {"protocol.dense": (32, 16), "methods": ("ewc", write_method(here))}
    typed = [f"{key}={form.format(*items)}" for key, items in lists.items()]
    job = plan("seq=digits-2", *(typed if quoted else " ".join(typed).split()))
    assert job.header.protocol.dense == (32, 16)
    assert [study.label for study in job.studies] == ["ewc", "mine"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_means_what_the_arguments_do(here, encoding):
    (here / "my sweep.yaml").write_text(CONFIG, encoding, newline="\r\n")
    assert meaning(plan("config=my sweep.yaml")) == meaning(plan(*CLEAN))
    assert plan("config=my sweep.yaml", "protocol.steps=9").header.protocol.steps == 9


def test_paths_are_relative_to_the_file_that_names_them(here, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    folder = here / "my study"
    folder.mkdir()
    write_images(folder)
    config = f"seq: own.yaml\nout: results\nmethods: ewc, {write_method(folder)}\n"
    (folder / "sweep.yaml").write_text(config)
    job = plan("config=~/my study/sweep.yaml")
    assert job.folder == folder / "results/own-quick"
    assert [study.label for study in job.studies] == ["ewc", "mine"]
    assert space(job, "mine") == {"mine.strength": Range(low=0.01, high=100, log=True)}


@pytest.mark.parametrize(
    "entry", ["- @", "@:", "@: {strength: 2}", "mine: @", "mine: {method: @}", "- {method: @}"]
)
def test_an_own_method_counts_from_the_config_wherever_it_stands(here, entry):
    (here / "study").mkdir()
    entry = entry.replace("@", f"'{write_method(here / 'study')}'")
    (here / "study/c.yaml").write_text(f"seq: digits-2\nmethods:\n  {entry}\n")
    assert [study.label for study in plan("config=study/c.yaml").studies] == ["mine"]


def test_labelled_variants_have_their_own_pins_and_spaces(here):
    (here / "c.yaml").write_text(
        "seq: digits-2\n"
        "methods:\n"
        "  replay 1%: {method: replay, budget: 1}\n"
        "  replay 5%: {method: replay, budget: 5, space: {norm_stats: {choices: [frozen]}}}\n"
    )
    job = plan("config=c.yaml")
    assert [(study.label, study.pins) for study in job.studies] == [
        ("replay 1%", {"replay.budget": 1}),
        ("replay 5%", {"replay.budget": 5}),
    ]
    assert space(job, "replay 5%").keys() - space(job, "replay 1%").keys() == {"norm_stats"}


@pytest.mark.slow
def test_every_shipped_space_loads_and_holds_the_default_and_the_thesis_strength():
    without = ("open-set", "cumulative")  # the one needs STL-10, and the other has no strength
    methods = [name for name in method_names() if name not in without]
    for protocol in ("quick", "thesis"):
        keys = f"methods={','.join(methods)}", f"protocol={protocol}", "protocol.scenario=class"
        job = plan("seq=digits-2", *keys)
        for study in job.studies[1:]:
            budget = job.launch.budgets[study.id]
            bounds, default = budget.space[study.strength_key], budget.defaults[study.strength_key]
            for value in (default, study.thesis_strength or default):
                assert bounds.low <= value <= bounds.high, study.label


def test_overrides_go_over_the_shipped_space_by_method_or_for_all(here):
    (here / "space.yaml").write_text(
        "all:\n  learning_rate: {low: 1e-4, high: 1e-2, scale: log}\n"
        "EWC:\n  strength: {low: 1, high: 2}\n  fisher: fixed\n"
    )
    job = plan("seq=digits-2", "methods=vanilla,ewc", "space=space.yaml")
    rate = {"learning_rate": Range(low=1e-4, high=1e-2, log=True)}
    assert space(job, "vanilla") == rate
    assert space(job, "ewc") == rate | {"ewc.strength": Range(low=1, high=2)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("strength: {low: 10, high: 1}", "low .10. above high"),
        ("strength: {low: 0, high: 1, scale: log}", "logarithmic range that starts at 0"),
        ("strength: {low: -1, high: 1}", "ewc.strength=-1"),
        ("strength: {low: 1, hihg: 2}", "Did you mean 'high'"),
        ("strength: {low: 1}", "either low and high"),
        ("# nothing", "must contain lines"),
        ("strength: 5", "To set one value"),
        ("strength: fixed\nstrength: fixed", "'strength' repeats line 1"),
        ("strength: fixed\nStrength: {low: 1, high: 2}", "strength.*twice"),
        ("fisher: {choices: [exact, true]}", "empirical"),
        ("fisher: {low: 1, high: 2}", "needs choices"),
        ("strength: {low: 1, high: 9, log: true}", "Write `scale: log`"),
        ("strenght: fixed", "Did you mean 'ewc.strength'"),
    ],
)
def test_a_bad_space_names_its_file_and_the_cause(here, text, message):
    (here / "ewc.yaml").write_text(text)
    with pytest.raises(InputError, match=message) as refusal:
        plan("seq=digits-2", "space=ewc.yaml")
    assert "ewc.yaml" in str(refusal.value)


def test_a_promised_gpu_chooses_the_thesis_protocol_and_the_resume_command_pins_it():
    cloud = Place("a cloud", has_gpu=True, node_types=({"CPU": 4, "GPU": 1, "count": 2},))
    job = plan("seq=digits-2", "methods=ewc", "redo=ewc", place=cloud)
    (budget,) = job.launch.budgets.values()
    assert (job.header.seeds, budget.trials, budget.ladder, budget.confirm) == (10, 40, 9, 30)
    assert budget.repeats == 36
    assert job.arguments == ("seq=digits-2", "methods=ewc", "protocol=thesis")


@pytest.mark.parametrize("value", [1e7, 1e-4, 0.1 + 0.2, 12345.678, 100.0, 5e-324])
def test_a_printed_number_reads_back_exactly(value):
    assert float(spell(value)) == value


def test_durations():
    assert [seconds(text, "key") for text in ("90", "1.5m", "1h 30min")] == [90, 90, 5400]
