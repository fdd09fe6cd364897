"""Whether a device can train."""

from collections.abc import Callable
from typing import Any, TypeVar

from clmodels.speed.acceleration import Acceleration
from sweep.checks.child import Crashed, call_in_child
from sweep.errors import SweepError

T = TypeVar("T")


def check_training(device: str, acceleration: Acceleration) -> str:
    """Train and score a tiny network, forward and backward, as a run would."""
    import torch

    from clmodels.methods import make_method
    from clmodels.speed.devices import is_out_of_memory, pick_device
    from clmodels.testing.toy import TOY, toy_run

    device = pick_device(device)
    try:
        list(toy_run(make_method("vanilla", {}, TOY), device=device, acceleration=acceleration))
    except RuntimeError as error:
        fix = "Reinstall PyTorch for this machine, or use device=cpu."
        if is_out_of_memory(error):
            fix = (
                "Other programs are using the GPU's memory. "
                "Choose a free GPU with CUDA_VISIBLE_DEVICES."
            )
        cause = str(error).partition("\n")[0].rstrip(".")
        raise SweepError(f"A training step failed on {device}: {cause}. {fix}") from None
    name = torch.cuda.get_device_name() if device == "cuda" else device
    return f"a small network trained on {name} with PyTorch {torch.__version__}"


def in_child_process(function: Callable[..., T], *arguments: Any) -> T:
    """A process that has used a GPU holds some of its memory until it ends."""
    try:
        return call_in_child(function, *arguments)
    except Crashed:
        raise SweepError(
            "PyTorch crashed in a training step. Reinstall it for this machine's GPU and "
            "driver, or use device=cpu."
        ) from None
