"""Lets a test see which tasks a machine begins, and hold a run there, through its home folder."""

import os
import time
from pathlib import Path


def pass_through(strength, task):
    assert "/usr/local/cuda/lib" not in os.environ.get("LD_LIBRARY_PATH", "").split(":")
    with (Path.home() / "begun").open("a") as file:
        print(strength, task, file=file)
    while (Path.home() / f"hold-{task}").exists():
        time.sleep(0.2)
