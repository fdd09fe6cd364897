"""The revisions of the code that all methods share. A method has its own, `Method.revision`.

Raise one when a change gives different results for the same options and seed.
Importing this module does not load PyTorch.
"""

from collections.abc import Collection

from clmodels.errors import match_name
from clmodels.protocol import Protocol, is_own

#: The order of batches, the optimiser, the heads, scoring and the probes.
LOOP = 1
#: The joint training on all tasks.
REFERENCE = 1
#: Each built-in network's layers and initial weights.
NETWORKS = {"cnn": 1, "mlp": 1, "resnet18": 1, "resnet18-cifar": 1, "resnet18-slim": 1}
#: How a pretrained model is loaded, given its images, and adapted. It names the cached features.
PRETRAINED = 1
#: Pairs of methods whose results changed only when they are combined.
PAIRS = {("si", "replay"): 2, ("rwalk", "replay"): 2}


def of_protocol(protocol: Protocol) -> dict[str, int]:
    """The revisions that results under `protocol` depend on. A user's own network has none."""
    revisions = {"loop": LOOP, "reference": REFERENCE}
    if protocol.tuning != "scratch":
        revisions["pretrained backbone"] = PRETRAINED
    elif not is_own(protocol.network):
        name = match_name(protocol.network, NETWORKS, "network")
        revisions[f"network {name}"] = NETWORKS[name]
    return revisions


def of_combination(names: Collection[str]) -> dict[str, int]:
    """The revisions that these methods have together, besides their own."""
    return {"+".join(pair): number for pair, number in PAIRS.items() if set(pair) <= set(names)}
