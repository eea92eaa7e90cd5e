"""The flights with no mirror: what the ORM and the two caches read and write."""
