"""Devices, precision, and faster ways to compute the same step."""
