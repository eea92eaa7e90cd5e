"""An app that only the settings mirror: many small tables, a few large ones, and a log."""
