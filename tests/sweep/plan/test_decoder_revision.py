"""The decoder changed under the thesis's protocols, and other sweeps can still be extended."""

import pytest

from clmodels import InputError, get_protocol, revisions
from clmodels.methods import make_method
from tests.sweep.in_process import launch, plan

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize("name", ["aux-us", "pre-us"])
@pytest.mark.parametrize(
    ("protocol", "design", "revision"),
    [("quick", "plain", "1"), ("thesis", "batch-norm", "2"), ("thesis-relu", "batch-norm", "2")],
)
def test_the_revision_follows_the_default_decoder(name, protocol, design, revision):
    assert make_method(name, {}, get_protocol(protocol)).design == design
    (study,) = plan("seq=digits-2", f"methods={name}+l2", f"protocol={protocol}").studies
    assert study.code == {name: revision, "l2": "1"}


def test_results_of_the_earlier_decoder_are_kept_apart_until_redo(monkeypatch):
    keys = "seq=digits-2", "methods=aux-us", "protocol=thesis", "seeds=0", "confirm=1"
    with monkeypatch.context() as released:
        released.setattr(revisions, "WITH_PLAIN_DECODER", ("thesis",))
        launch(*keys)
    with pytest.raises(InputError, match="redo=aux-us"):
        plan(*keys)
    assert len(launch(*keys, "redo=aux-us").trained) == 1
