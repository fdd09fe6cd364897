"""What methods share: their interface, what their hooks are given, and common parts."""
