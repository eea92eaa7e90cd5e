"""One column's values: how they are stored, compared and sorted. No I/O. Private."""
