"""The only code that speaks to Redis. Private."""
