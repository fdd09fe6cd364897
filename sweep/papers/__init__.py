"""The experiments of the thesis and of other papers as sweeps, beside their published results."""
