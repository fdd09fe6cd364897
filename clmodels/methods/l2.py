"""L2: every parameter is equally important (Eq. 3.5)."""

from dataclasses import dataclass

from torch import Tensor

from clmodels.methods.shared.anchored import AnchoredPenalty, strength_option
from clmodels.methods.shared.lesson import Lesson


@dataclass
class L2(AnchoredPenalty):
    """Pulls all of the backbone's weights equally toward their values after the last task."""

    later_options = ("strength",)
    starts_as_vanilla = True

    strength: float = strength_option(1e3, {"quick": 1e2, "thesis-relu": 1e4})

    def estimate_importance(self, lesson: Lesson) -> Tensor:
        return lesson.weights.new_ones(())
