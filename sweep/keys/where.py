"""Where a sweep runs. None of this is stored, so each launch says it anew."""

from clmodels.speed.acceleration import Acceleration
from sweep.keys.settings import Device, Scheduling
from sweep.keys.spec import Frozen


class Where(Frozen):
    #: The Ray to join. Without one, the driver starts its own on loopback.
    address: str | None
    #: What the cluster can grow to: each node type's resources, and "count", its most nodes.
    #: Empty where the nodes that are up are all there will be.
    node_types: tuple[dict[str, float], ...]
    device: Device
    acceleration: Acceleration
    scheduling: Scheduling
