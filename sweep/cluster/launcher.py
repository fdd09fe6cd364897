"""What only Ray can tell or do from this machine, each in a child process."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from sweep.cluster.config import NO_METADATA, ClusterConfig
from sweep.driver.tune.environment import QUIET
from sweep.errors import SweepError

ANSWER_SECONDS = 90
TEAR_DOWN_SECONDS = 1200


def locate_head(config: ClusterConfig) -> tuple[ClusterConfig, str] | None:
    """The configuration with its ssh key filled in, and the head's address. None if it is down."""
    answer, output = _in_child("locate", _readable(config), ANSWER_SECONDS)
    if answer:
        return ClusterConfig(answer["config"]), answer["host"]
    if "is in state" in output:  # all that tells a head being set up from none at all
        raise SweepError("its head is not ready. Wait until `ray up` finishes, or run it again")
    return None


def tear_down(config: ClusterConfig) -> None:
    """Only once its results are on this machine."""
    _in_child("tear-down", _readable(config.with_results_copied()), TEAR_DOWN_SECONDS)


def live_nodes(address: str) -> list[dict[str, float]]:
    """The resources of each node of a Ray that this machine is part of."""
    return list(_in_child("nodes", address, ANSWER_SECONDS)[0])


def _readable(config: ClusterConfig) -> dict[str, Any]:
    """Ray adds `head_node` when it fills a configuration in, and refuses it when it reads one."""
    return {key: value for key, value in config.content.items() if key != "head_node"}


def _in_child(action: str, argument: object, seconds: int) -> tuple[Any, str]:
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "exchange.json"
        exchange.write_text(json.dumps(argument, default=str))
        try:
            child = subprocess.run(
                [sys.executable, "-m", "sweep.cluster.ray_calls", action, exchange],
                env={NO_METADATA: "true", **os.environ, **QUIET},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise SweepError(f"Ray did not answer within {seconds} seconds") from None
        if child.returncode:
            last_line = child.stdout.strip().rpartition("\n")[2].rstrip(".")
            raise SweepError(f"Ray says: {last_line}")
        return json.loads(exchange.read_text()), child.stdout
