"""Backbones, the heads on them, and the optimiser of their weights."""
