"""A method of your own: keep the features of the new task's images near what they were.

python -m sweep.launch seq=digits-2 methods=ewc,examples/own_method.py:FeatureDistillation
"""

from dataclasses import dataclass

import clmodels


@dataclass
class FeatureDistillation(clmodels.Method):
    """Penalises the squared change in each image's features."""

    strength: float = clmodels.option(1.0, "The weight of the penalty", at_least=0)

    search_space = {"strength": {"low": 1e-2, "high": 1e2, "scale": "log"}}
    scenarios = ("task", "class", "domain")  # it does not touch the heads, so it works in all
    later_options = ("strength",)  # so that trials share the first task's training

    def before_task(self, lesson):
        self._before = lesson.features()

    def extra_loss(self, lesson, batch):
        if lesson.task == 0:
            return None
        return self.strength * (batch.features - self._before[batch.index]).square().mean()


if __name__ == "__main__":
    from clmodels.testing import check_method

    check_method(FeatureDistillation())
    print(clmodels.train("digits-2", FeatureDistillation(), reference=False))
