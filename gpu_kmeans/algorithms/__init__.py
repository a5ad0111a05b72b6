"""Clustering algorithms, written against datasets and knowing nothing of devices or files."""
