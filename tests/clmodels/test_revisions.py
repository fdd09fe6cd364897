import pytest

from clmodels import InputError, Protocol, revisions
from clmodels.networks.backbones import BACKBONES


def test_every_built_in_network_has_a_revision():
    assert set(revisions.NETWORKS) == set(BACKBONES)


def test_a_protocol_depends_on_its_own_network_alone(monkeypatch):
    monkeypatch.setitem(revisions.NETWORKS, "mlp", 7)
    shared = {"loop": 1, "reference": 1}
    assert revisions.of_protocol(Protocol()) == shared | {"network cnn": 1}
    assert revisions.of_protocol(Protocol(network="MLP")) == shared | {"network mlp": 7}
    own = revisions.of_protocol(Protocol(network="mine.py:Net"))
    assert own == shared | {"handling of own networks": 2}
    with pytest.raises(InputError, match="Did you mean 'resnet18'"):
        revisions.of_protocol(Protocol(network="resnet"))
