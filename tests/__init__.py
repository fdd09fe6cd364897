"""A regular package, because Avalanche installs one named `tests` that would otherwise hide it."""
