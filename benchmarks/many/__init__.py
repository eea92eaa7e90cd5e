"""A hundred small models and a large one, mirrored wherever the package is installed."""
