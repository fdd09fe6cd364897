"""The training loop, and the runs and references that use it."""
