"""The choices that trade speed against exactness."""

from dataclasses import dataclass, replace
from typing import Literal

from clmodels.options import option, options_of

Precision = Literal["float32", "tf32-conv", "tf32", "bf16"]


@dataclass(frozen=True)
class Acceleration:
    """How a device trains. Only bf16 acts on any device, and all else on CUDA alone."""

    precision: Precision = option(
        "tf32-conv",
        "Floating-point precision, which changes the results; tf32-conv is PyTorch's own default "
        "on a GPU, float32 is exact, and only bf16 also acts on a CPU",
    )
    cuda_graph: bool | None = option(
        None,
        "On a GPU, replay the training step as a CUDA graph; auto does so in a sweep, for the "
        "methods that it makes faster",
        none_means="auto",
    )
    deterministic: bool = option(False, "On a GPU, use only deterministic algorithms")

    def __post_init__(self) -> None:
        for name, spec in options_of(Acceleration).items():
            object.__setattr__(self, name, spec.parse(getattr(self, name)))

    def on(self, device: str) -> "Acceleration":
        """Without the choices that do nothing on this kind of device."""
        if device == "cuda":
            return self
        return replace(PLAIN, precision="bf16") if self.precision == "bf16" else PLAIN


USUAL = Acceleration()
PLAIN = Acceleration("float32", cuda_graph=False)
