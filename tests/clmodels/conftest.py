import pytest
import torch


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Results repeat at one thread count, and the tests' networks are too small for more."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
