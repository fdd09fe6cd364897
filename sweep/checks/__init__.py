"""Checks that a machine can run a sweep. Each returns what it found, or raises with the fix."""

from collections.abc import Callable
from typing import NamedTuple

from clmodels.errors import InputError
from sweep.errors import SweepError


class Finding(NamedTuple):
    subject: str
    passed: bool
    text: str


def attempt(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, check())
    except (InputError, SweepError) as error:
        return Finding(subject, False, str(error))
