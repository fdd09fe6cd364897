import json

import pytest

from clmodels import InputError
from sweep import train
from tests.commands import TINY

SHORT = *TINY, "protocol.steps=2", "tasks=2", "format=json"


def trained(capsys, keys):
    given = dict(word.split("=") for word in (*SHORT, *keys.split()))
    assert train.main([f"{key}={value}" for key, value in given.items()]) == 0
    return json.loads(capsys.readouterr().out)


def test_an_option_of_the_run_trains_as_the_protocols_field_does(capsys):
    own = trained(capsys, "weight_decay=0.5 reference=false")
    shared = trained(capsys, "protocol.weight_decay=0.5 reference=false")
    assert own["losses"] == shared["losses"] != trained(capsys, "reference=false")["losses"]
    assert own["setting"] == {"norm_stats": "shared", "weight_decay": 0.5}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("momentum=0.5", "momentum=0.5 would do nothing, because the optimiser is adam"),
        ("protocol.momentum=0.5", "protocol.momentum=0.5 would do nothing"),
        ("method=replay buffer=20 replay.budget=5", "because replay.buffer sets the size"),
        ("protocol.network=mlp protocol.filters=8", "protocol.network is mlp, not cnn"),
        ("protocol.network=mlp norm_stats=frozen", "the mlp has no batch norm"),
        ("reference=false protocol.reference_steps=9", "because reference is false"),
        ("reference=false schedule=step protocol.schedule=cosine", "schedule replaces it"),
    ],
)
def test_a_key_without_effect_is_refused(keys, message, capsys):
    with pytest.raises(InputError, match=message):
        trained(capsys, keys)


def test_a_default_may_be_spelt_out_and_a_trials_optimiser_may_use_a_field(capsys):
    keys = "method=replay buffer=20 replay.budget=1 optimizer=sgd protocol.momentum=0.5"
    assert trained(capsys, f"{keys} reference=false")["setting"]["replay.buffer"] == 20


def test_a_whole_run_as_a_report_prints_it_only_warns(capsys, caplog):
    keys = "protocol.scenario=class method=lwf lwf.strength=1 lwf.temperature=2 lwf.softmax=joint"
    trained(capsys, f"{keys} norm_stats=shared seed=0 split=validation")
    assert "lwf.softmax=joint would do nothing" in caplog.text
    with pytest.raises(InputError, match="there is one head"):
        trained(capsys, keys)
