"""Compares answers with SQL's, and leaves a shape that has differed to SQL."""
