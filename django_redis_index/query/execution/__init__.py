"""From a plan to its rows. Private."""
