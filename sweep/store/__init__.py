"""The results store: the only truth about a sweep. docs/store.md describes its format."""
