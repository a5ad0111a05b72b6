"""Clusters as a person reads them: their means and shares, what sets them apart, their examples, and drift."""
