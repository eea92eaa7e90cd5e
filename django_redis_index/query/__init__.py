"""A read: `queryset` offers it, `serving` answers or falls back, by way of `planning` and `execution`."""
