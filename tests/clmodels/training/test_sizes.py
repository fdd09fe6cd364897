"""The check before a run takes no memory, and refuses what the run could not hold."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from clmodels import InputError, check_run, get_protocol
from clmodels.data import limits
from clmodels.pretrained.loading import pinned
from tests.clmodels.helpers import method
from tests.tiny_models import tiny_protocol


class Largest(TorchFunctionMode):
    size = 0

    def __torch_function__(self, function, _types, given=(), named=None):
        result = function(*given, **named or {})
        if isinstance(result, torch.Tensor) and not result.is_meta:
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize(
    ("name", "options", "fields", "message"),
    [
        (
            "ranpac",
            {"projections": 30_000},
            None,
            r"6\.7 GiB.* ranpac\.projections",
        ),
        ("l2p", {"pool": 1000, "length": 1000}, None, r"l2p keeps .* l2p\.pool or l2p\.length"),
        ("aux-us", {}, {"image_size": 512, "filters": 32, "dense": (8,)}, "aux-us keeps"),
        ("vanilla", {}, {"dense": (20_000, 20_000)}, r"network's weights would take 1\.6 GiB"),
    ],
)
def test_a_large_size_is_not_allocated(monkeypatch, name, options, fields, message):
    protocol = get_protocol("quick").replace(**fields) if fields else pinned(tiny_protocol())
    monkeypatch.setattr(limits, "memory_for_images", lambda: 2**40)
    with Largest() as largest:
        check_run(method(name, **options), protocol)
    assert largest.size < 2 * 10**6
    monkeypatch.setattr(limits, "memory_for_images", lambda: 18 * 2**20)
    with pytest.raises(InputError, match=message):
        check_run(method(name, **options), protocol)
