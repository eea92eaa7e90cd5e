"""Values and pages that follow their reads: what is recorded, what is stored, and how it is checked."""
