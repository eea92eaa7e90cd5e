"""Advice from the tally of a site's own reads."""
