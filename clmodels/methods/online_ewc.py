"""Online EWC (Schwarz et al., 2018)."""

from dataclasses import dataclass

from torch import Tensor

from clmodels.methods.ewc import EWC, FISHER_TERMS
from clmodels.methods.shared.anchored import strength_option
from clmodels.methods.shared.lesson import Lesson
from clmodels.methods.shared.sensitivity import Objective
from clmodels.options import option


@dataclass
class OnlineEWC(EWC):
    """EWC in which the earlier tasks' Fisher information fades."""

    later_options = ("strength", "decay")
    starts_as_vanilla = True

    strength: float = strength_option(1e3, {"der-mnist": 90.0, "der-mnist-domain": 0.7})
    decay: float = option(
        0.9, "γ: after each task, the earlier information is multiplied by this", above=0, at_most=1
    )
    weighted: bool = option(
        False,
        "Multiply each image's term by the probability of its label, as Buzzega et al. (2020) do",
        by_protocol={"der-mnist": True, "der-mnist-domain": True},
    )

    def _objective(self, lesson: Lesson) -> Objective:
        terms = FISHER_TERMS[lesson.likelihood]

        def of_images(logits: Tensor, targets: Tensor) -> Tensor:
            found = terms[self.fisher](logits, targets)
            log_p = terms["empirical"](logits, targets).detach()
            return found * (log_p / 2).exp() if self.weighted else found

        return of_images

    def accumulated(self, importance: Tensor) -> Tensor:
        earlier = self.importance
        return importance if earlier is None else importance.add(earlier, alpha=self.decay)
