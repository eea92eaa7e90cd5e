"""A read. `queryset` and `scope_blocks` begin it, and `pipeline` takes it through every step."""
