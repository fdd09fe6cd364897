"""Loading a user's own method or network."""
