"""The store, read once: trials, measures, fronts, statistics and progress."""
