"""Plain querysets in a read scope: `answering` tries memory, the indexes and remembered answers. Private."""
