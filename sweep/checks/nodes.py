"""The question that is put to a cluster's nodes, and their answer."""

import json

from clmodels.speed.acceleration import Acceleration
from sweep.checks import Finding
from sweep.errors import SweepError
from sweep.keys.settings import Device, Scheduling
from sweep.store.records import Model

#: The module that takes a `NodeCheck`'s file, and writes its answer to stderr.
NODE_CHECKER = "sweep.driver.tune.nodes"
_MARK = "\nclsweep-nodes:"


class NodeCheck(Model):
    address: str
    node_types: tuple[dict[str, float], ...]
    device: Device
    acceleration: Acceleration
    scheduling: Scheduling


def write_answer(findings: list[Finding]) -> str:
    return f"{_MARK}{json.dumps(findings)}\n"


def read_answer(output: str) -> list[Finding]:
    """Ray's own messages surround it."""
    _, mark, answer = output.rpartition(_MARK)
    if not mark:
        last = output.strip().rpartition("\n")[2].rstrip(".")
        raise SweepError(f"The nodes could not be checked: {last}. Restart Ray, and try again.")
    return [Finding(*row) for row in json.loads(answer.partition("\n")[0])]
