"""Warnings from a worker that is busy. Tune carries a message only when a step ends."""

import logging
import threading
import time

import ray
from ray.experimental import internal_kv

_POLL_SECONDS = 2

log = logging.getLogger(__name__)


def post(topic: str, message: str) -> None:
    """On a worker, from any thread. The driver shows one message per topic."""
    internal_kv._internal_kv_put(_prefix() + topic.encode(), message.encode())


def show_as_they_come() -> None:
    """On the driver, until its process ends."""
    threading.Thread(target=_show, args=(_prefix(),), daemon=True).start()


def _show(prefix: bytes) -> None:
    shown: set[bytes] = set()
    while True:
        time.sleep(_POLL_SECONDS)
        for key in set(internal_kv._internal_kv_list(prefix)) - shown:
            shown.add(key)
            log.warning("%s", internal_kv._internal_kv_get(key).decode())


def _prefix() -> bytes:
    return f"clsweep:{ray.get_runtime_context().get_job_id()}:".encode()
