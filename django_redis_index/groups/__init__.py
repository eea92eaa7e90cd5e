"""Cache groups: computed values that expire together."""
