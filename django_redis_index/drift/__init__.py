"""The drift check: rows against SQL, index entries against the rows, and scores against SQL."""

from django_redis_index.drift.checking import check, check_drift
from django_redis_index.drift.report import Report
from django_redis_index.drift.row_checks import FieldComparison, compare

DriftReport = Report  # its public name

__all__ = ["DriftReport", "FieldComparison", "Report", "check", "check_drift", "compare"]
