"""The revisions of the code that all methods share. A method has its own, `Method.revision`.

Raise one when a change gives different results for the same options and seed.
Importing this module does not load PyTorch.
"""

from clmodels.errors import match_name
from clmodels.protocol import Protocol, is_own

#: The order of batches, the optimiser, the heads, scoring and the probes.
LOOP = 1
#: The joint training on all tasks.
REFERENCE = 1
#: Each built-in network's layers and initial weights.
NETWORKS = {"cnn": 1, "mlp": 1, "resnet18": 1}


def of_protocol(protocol: Protocol) -> dict[str, int]:
    """The revisions that results under `protocol` depend on. A user's own network has none."""
    revisions = {"loop": LOOP, "reference": REFERENCE}
    if not is_own(protocol.network):
        name = match_name(protocol.network, NETWORKS, "network")
        revisions[f"network {name}"] = NETWORKS[name]
    return revisions
