"""A read: `queryset` offers it, `serving` answers or falls back, by way of `planning` and `execution`.

A plain queryset takes the way through `scopes` instead. Both end in `reporting`.
"""
