"""Noticing that a call into the user's own code does not return."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

#: A call that takes longer than this is reported, once.
STALL_SECONDS = 60.0
_NOT_THE_USERS = {"clmodels", "sweep", "torch", *sys.stdlib_module_names}


@contextmanager
def reporting_stalls(report: Callable[[str], None]) -> Iterator[None]:
    """While the block runs, another thread calls `report` with the stack of any such call."""
    ended, outside = threading.Event(), {frame for frame, _ in traceback.walk_stack(None)}
    arguments = (threading.get_ident(), outside, ended, report)
    threading.Thread(target=_watch, args=arguments, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _watch(
    thread: int, outside: set[FrameType], ended: threading.Event, report: Callable[[str], None]
) -> None:
    watched, since = None, 0.0
    while not ended.wait(STALL_SECONDS / 12):
        stack = _users_call(sys._current_frames()[thread], outside)
        call = stack[0][0] if stack else None
        if call is not watched:
            watched, since = call, time.monotonic()
        elif stack and time.monotonic() - since >= STALL_SECONDS:
            report("".join(traceback.StackSummary.extract(stack).format()))
            return


def _users_call(innermost: FrameType, outside: set[FrameType]) -> list[tuple[FrameType, int]]:
    """The stack from the outermost function of the user's own, or nothing."""
    stack = [entry for entry in traceback.walk_stack(innermost) if entry[0] not in outside][::-1]
    for depth, (frame, _) in enumerate(stack):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_USERS:
            return stack[depth:]
    return []
