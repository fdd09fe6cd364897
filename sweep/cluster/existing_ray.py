"""A Ray that this machine is part of: under KubeRay or Slurm, or on the head of a `ray up`."""

import json
import os
import re
import socket
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from clmodels.errors import InputError
from sweep.cluster import agent
from sweep.cluster.config import ClusterConfig, NodeType, has_gpus
from sweep.cluster.launcher import live_nodes
from sweep.errors import SweepError

CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Ray:
    address: str
    #: What it can grow to. Empty where that is not known.
    node_types: tuple[NodeType, ...]
    has_gpus: bool


def find_ray(cluster: str) -> Ray | None:
    """For when `find_cluster` gives None. None here means that the sweep starts its own Ray."""
    config = _head_config()
    address = cluster if is_address(cluster) else None
    if cluster == "auto":
        address = address_in_environment() or (_own_address() if config else None)
    if not address:
        return None
    try:
        if address != "auto":
            _knock(address)  # Ray would keep trying for minutes
        nodes = live_nodes(address)
    except (OSError, OverflowError, SweepError) as error:
        raise SweepError(
            f"Can't connect to the Ray cluster at {address} ({error}). "
            "Run the command on one of its nodes, or give cluster=local."
        ) from None
    kinds = config.node_types(nodes) if config and _own_address() else ()
    return Ray(address, kinds, has_gpus([*kinds, *nodes]))


def require_saved_folder(out: Path) -> None:
    """On a head that has a bucket, only one folder outlives `ray down`."""
    config = _head_config()
    if config and config.has_bucket and out.resolve() != (agent.root() / "runs").resolve():
        raise InputError(
            f"This machine is the head of the cluster {config.name!r}, so {out} would be deleted "
            f"with it. Give out=~/{agent.ROOT}/runs, which is saved in the cluster's bucket."
        )


def is_address(text: str) -> bool:
    return re.fullmatch(r"[^\s/]+:\d+", text) is not None


def address_in_environment() -> str | None:
    """RAY_ADDRESS may also name a dashboard or a Ray Client server, and neither can be joined."""
    address = os.environ.get("RAY_ADDRESS", "")
    return address if address == "auto" or is_address(address) else None


def _head_config() -> ClusterConfig | None:
    with suppress(OSError, ValueError):
        config = ClusterConfig(json.loads((Path.home() / "ray_bootstrap_config.yaml").read_bytes()))
        if config.is_for_sweeps:
            return config
    return None


def _own_address() -> str | None:
    """That of the Ray that `ray start` left on this machine, if it still runs."""
    folder = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    with suppress(OSError, ValueError):
        address = Path(folder, "ray", "ray_current_cluster").read_text().strip()
        _knock(address)
        return address
    return None


def _knock(address: str) -> None:
    host, _, port = address.rpartition(":")
    socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
