from dataclasses import dataclass
from typing import ClassVar

from clmodels.edited import IMPORTANCE  # only the laptop's checkout has this module
from gate import pass_through

import clmodels


@dataclass
class Tether(clmodels.AnchoredPenalty):
    search_space: ClassVar = {"strength": {"low": 1e-2, "high": 1e2, "scale": "log"}}

    def before_task(self, lesson):
        pass_through(self.strength, lesson.task)

    def estimate_importance(self, lesson):
        return lesson.weights.new_full((), IMPORTANCE)
