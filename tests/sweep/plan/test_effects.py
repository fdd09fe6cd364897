"""A key that is accepted has an effect."""

import pytest

from clmodels import InputError
from sweep.worker.training import Worker
from tests.commands import TINY
from tests.sweep.in_process import launch, plan, plans

pytestmark = pytest.mark.usefixtures("here")

SEQ = "seq=digits-2"
IF_JOINT = "temperature: {low: 1, high: 4, when: {softmax: joint}}"
MLP = "protocol.network=mlp"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("methods=er grid.bufer=50,100", "Did you mean 'grid.buffer'"),
        ("grid.steps=10,20", "Did you mean 'grid.protocol.steps'"),
        ("grid.seed=1,2", "Launch one sweep for each seed="),
        ("grid.strength=1,2", r"as in grid\.<method>\.strength"),
        ("methods=replay buffer=20 grid.replay.budget=1,50", "grid.replay.budget would do nothing"),
        ("methods=replay buffer=20 replay.budget=50", "replay.budget=50 would do nothing"),
        ("methods=er er.buffer=100 grid.buffer=10,20", "grid.buffer would.*er has its own value"),
        ("methods=er er.buffer=100 buffer=10", "buffer=10 would.*er has its own value"),
        (f"{MLP} grid.protocol.filters=8,16", "grid.protocol.filters would do nothing"),
        (f"{MLP} protocol.filters=8", "protocol.filters=8 would do nothing"),
        (f"{MLP} methods=ewc norm_stats=frozen", "norm_stats=frozen would do nothing"),
        ("grid.protocol.momentum=0,0.9", "grid.protocol.momentum would do nothing"),
        ("grid.momentum=0,0.9", "grid.momentum would do nothing"),
        ("seeds=0 trials=5", "seeds=0 skips the search, but trials needs it"),
    ],
)
def test_a_key_without_effect_is_refused(here, keys, message):
    with pytest.raises(InputError, match=message):
        plans(SEQ, *keys.split())
    assert not list(here.iterdir())


@pytest.mark.parametrize(
    "keys",
    [
        "protocol.filters=8 grid.protocol.network=cnn,mlp methods=vanilla",
        "protocol.momentum=0.5 optimizer=sgd methods=vanilla",
        f"{MLP} protocol.filters=16 norm_stats=shared methods=vanilla",
        "methods=er,derpp er.buffer=100 grid.buffer=10,20",
    ],
)
def test_it_is_enough_that_it_acts_somewhere_or_spells_out_a_default(keys):
    assert plans(SEQ, *keys.split())


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (f"lwf: {{{IF_JOINT}}}", "lwf.softmax=per-head", "`when` never holds"),
        (f"lwf: {{softmax: {{choices: [per-head]}}, {IF_JOINT}}}", "", "`when` never holds"),
        ("lwf: {strength: {choices: [1], when: {norm_stats: frozen}}}", "", "`when` never holds"),
        ("all: {momentum: {low: 0, high: 0.9}}", "", "the range of momentum would do nothing"),
        ("ewc: {strength: {low: 1, high: 4}}", "", "ranges only for ewc"),
    ],
)
def test_a_range_that_no_trial_would_use_is_refused(here, text, keys, message):
    (here / "ranges.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        plan(SEQ, "methods=lwf", "space=ranges.yaml", *keys.split())


def test_a_pin_under_a_label_is_checked_too(here):
    (here / "c.yaml").write_text("methods: {small: {method: replay, buffer: 20, budget: 50}}")
    with pytest.raises(InputError, match=r"methods: small: replay\.budget=50 would do nothing"):
        plan(SEQ, "config=c.yaml")


def test_a_grid_leaves_out_the_combinations_that_would_be_equal():
    job = plan(SEQ, "methods=vanilla", "grid.optimizer=adam,sgd", "grid.momentum=0,0.5")
    assert [study.label for study in job.studies] == [
        "vanilla optimizer=adam",
        "vanilla optimizer=sgd momentum=0",
        "vanilla optimizer=sgd momentum=0.5",
    ]


def test_the_optimiser_and_its_fields_are_searched_like_options(here):
    (here / "all.yaml").write_text(
        "optimizer: {choices: [adam, sgd]}\n"
        "momentum: {choices: [0.2, 0.6], when: {optimizer: sgd}}\n"
        "weight_decay: {choices: [0.5]}\n"
    )
    keys = "methods=vanilla", "space=all.yaml", "seeds=1", "confirm=0"
    launched = launch(*TINY, *keys, trainer=Worker)
    runs = launched.results.runs.values()
    used = {(r.protocol.optimizer, r.protocol.momentum, r.protocol.weight_decay) for r in runs}
    assert used == {("adam", 0.9, 0), ("adam", 0.9, 0.5), ("sgd", 0.2, 0.5), ("sgd", 0.6, 0.5)}
    assert len({str(trial.runs[0].outcome.losses) for trial in launched.trials("vanilla")}) == 3
