"""The only code that speaks SQL: the catalogue, triggers, the log and mirrored rows. Private."""
