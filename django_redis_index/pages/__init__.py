"""The page cache: anonymous pages that follow their reads."""
