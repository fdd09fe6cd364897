"""Scheduling runs with Ray Tune. Only the driver's process imports Ray, through this package."""
