"""Starting or joining Ray."""

import logging
import math
import os
from pathlib import Path

import ray

import clmodels
import sweep
from sweep.errors import SweepError
from sweep.plan.machines import NodeType


def start_embedded(node: NodeType, folder: Path, image_bytes: int) -> None:
    # Ray would refuse large images on macOS, and in a container with little shared memory.
    os.environ.update(
        RAY_ENABLE_MAC_LARGE_OBJECT_STORE="1", RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE="1"
    )
    try:
        ray.init(
            address="local",
            num_cpus=int(node["CPU"]),
            num_gpus=int(node.get("GPU", 0)),
            # Room for the images and some checkpoints; Ray's default is a third of the machine.
            object_store_memory=math.ceil(1.2 * image_bytes) + 2**29,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.WARNING,
            _temp_dir=str(folder / "ray"),
        )
    except Exception as error:  # Ray raises nothing narrower when it runs out of patience
        raise SweepError(
            f"Ray did not start: {str(error).rstrip('.')}. "
            "If the machine was busy, run the same command again."
        ) from error


def join(address: str) -> None:
    # A Ray job has an environment already, and Ray refuses to merge a second list of modules in.
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    packages = [str(Path(package.__path__[0])) for package in (clmodels, sweep)]
    try:
        ray.init(
            address=address,
            runtime_env=None if in_job else {"py_modules": packages},
            log_to_driver=False,
            logging_level=logging.WARNING,
        )
    except ConnectionError as error:
        raise SweepError(f"Can't connect to the Ray cluster at {address}: {error}") from error


def live_nodes() -> list[NodeType]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
