"""The protocol: sync, catch-up, rebuild and drift. Private."""
