"""From the shape of a query to its plan. No I/O. Private."""
