"""The process that trains a sweep, and how it is started and ended."""
