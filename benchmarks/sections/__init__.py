"""Each section takes the stage and the report, and measures one kind of work."""
