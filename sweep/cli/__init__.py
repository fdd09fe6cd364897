"""What the commands do, and all that they print in a terminal."""
