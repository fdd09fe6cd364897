"""Exit statuses, and failures that bad input did not cause (that is `clmodels.InputError`)."""


class SweepError(RuntimeError):
    """The command failed for a reason that its message explains, so no traceback is shown."""


#: The exit statuses of the commands and of the driver.
DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
