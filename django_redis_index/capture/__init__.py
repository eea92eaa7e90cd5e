"""Seeing writes: the execute wrapper, the commit hook, signal receivers and migrations. Private."""
