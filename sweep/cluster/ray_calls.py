"""The child process of `launcher`: `ACTION FILE`, where the answer replaces the argument."""

import json
import logging
import sys
from pathlib import Path
from typing import Any

import ray
from ray.autoscaler import sdk


def _locate(content: dict[str, Any]) -> dict[str, Any] | None:
    try:
        host = sdk.get_head_node_ip(content)
    except RuntimeError as error:
        if "Head node of cluster" in str(error):
            return None
        raise
    # Only now that there is a head: this could create a key and a security group, or Ray's role.
    if "ssh_private_key" not in content["auth"]:
        content = sdk.bootstrap_config(content, no_config_cache=True)
    return {"config": content, "host": host}


def _tear_down(content: dict[str, Any]) -> None:
    sdk.teardown_cluster(content)


def _nodes(address: str) -> list[dict[str, float]]:
    ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


if __name__ == "__main__":
    actions: dict[str, Any] = {"locate": _locate, "tear-down": _tear_down, "nodes": _nodes}
    file = Path(sys.argv[2])
    try:
        file.write_text(json.dumps(actions[sys.argv[1]](json.loads(file.read_text()))))
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or type(error).__name__)
