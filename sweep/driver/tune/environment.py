"""The variables that Ray reads when it is imported or started. Set them before `import ray`."""

import os
import site
from pathlib import Path

import sweep

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    # The store is the only record, so Tune needs no logs and no snapshots of its own.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    # Under `uv run`, Ray would copy the current folder and start each worker through uv.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def prepare_to_join() -> None:
    os.environ.update(QUIET)


def prepare_to_embed(folder: Path) -> None:
    """Keep a Ray of our own on loopback, and silent.

    Ray asks three clouds' metadata addresses where it is unless `~/ray_bootstrap_config.yaml`
    exists, and no variable stops that. So its processes get `folder` as their home.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    packages = [str(Path(sweep.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(
        QUIET,
        SWEEP_USER_HOME=str(Path.home()),
        PYTHONUSERBASE=site.getuserbase(),
        PYTHONPATH=os.pathsep.join(filter(None, packages)),
        HOME=str(folder),
        USERPROFILE=str(folder),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        # Tune can't use the workers that Ray starts in advance: its own need other variables.
        RAY_enable_worker_prestart="0",
        RAY_prestart_worker_first_driver="0",
    )


def restore_home() -> None:
    """On a worker: the user's own code may look for weights or settings in the real home."""
    if home := os.environ.get("SWEEP_USER_HOME"):
        os.environ.update(HOME=home, USERPROFILE=home)
