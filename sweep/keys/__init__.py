"""The keys of the commands: what they are, and how they are read and written."""
