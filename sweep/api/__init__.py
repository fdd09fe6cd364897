"""`sweep.run` and `sweep.load`: the commands' work as functions, for scripts and notebooks."""
