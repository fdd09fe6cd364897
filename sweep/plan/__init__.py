"""From what the user typed to a checked job. Bad input ends here, before anything is written."""
