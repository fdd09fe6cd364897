"""The answer of a cluster's nodes to a check, as it travels between processes."""

import json

from sweep.checks import Finding
from sweep.errors import SweepError

#: The module that takes the file of a `Where`, and writes its answer to stderr.
NODE_CHECKER = "sweep.driver.tune.nodes"
_MARK = "\nclsweep-nodes:"


def write_answer(findings: list[Finding]) -> str:
    return f"{_MARK}{json.dumps(findings)}\n"


def read_answer(output: str) -> list[Finding]:
    """Ray's own messages surround it."""
    _, mark, answer = output.rpartition(_MARK)
    if not mark:
        last = output.strip().rpartition("\n")[2].rstrip(".")
        raise SweepError(f"The nodes could not be checked: {last}. Restart Ray, and try again.")
    return [Finding(*row) for row in json.loads(answer.partition("\n")[0])]
