"""Vanilla: nothing counters forgetting."""

from dataclasses import dataclass

from clmodels.methods.shared.method import Method


@dataclass
class Vanilla(Method):
    """Plain fine-tuning on each task in turn."""

    neutral = {}  # noqa: RUF012
    starts_as_vanilla = True
