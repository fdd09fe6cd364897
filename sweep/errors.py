"""Failures that are not the user's input (that is `clmodels.errors.InputError`)."""


class SweepError(RuntimeError):
    """The command failed for a reason that its message explains, so no traceback is shown."""
