"""Querysets, the planner, and turning Redis's replies into results. Private."""
