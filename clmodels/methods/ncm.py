"""The nearest class mean on frozen features, also called SimpleCIL (Zhou et al., 2024)."""

from dataclasses import dataclass

import torch.nn.functional as F

from clmodels.methods.shared.closed_form import Linear


@dataclass
class NCM(Linear):
    """Predicts the class whose mean has the highest cosine with the image's features."""

    def solve(self, classes: int) -> None:
        """The length of an image's own features changes no rank."""
        self.solution = F.normalize(self.means(classes)).T.float()
