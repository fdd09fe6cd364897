"""Small tools for tensors: images on a device, saved state and random streams."""
