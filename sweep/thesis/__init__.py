"""The thesis's experiments as sweeps, and their results beside the published ones."""
