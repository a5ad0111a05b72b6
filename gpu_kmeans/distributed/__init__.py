"""Rows in blocks on the workers of a cluster. The algorithms run on the driver, and their steps on the blocks."""
