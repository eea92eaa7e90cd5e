"""A django-oscar shop: its settings, its goods and its visitors."""
