"""Measures the mirror beside the ORM and two query caches. docs/benchmarks.md gives the method."""
