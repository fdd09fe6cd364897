"""The figures. Each is drawn from the very numbers that its CSV holds."""
