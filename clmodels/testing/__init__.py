"""The contract that every method must keep, as checks that run in seconds and need no data.

check_method(MyMethod())

Each of `CHECKS` is called likewise, and raises `AssertionError` with the cause.
"""

from clmodels.testing.contract import CHECKS, check_method
from clmodels.testing.toy import TOY

__all__ = ["CHECKS", "TOY", "check_method"]
