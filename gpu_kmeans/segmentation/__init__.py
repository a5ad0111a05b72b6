"""Clustering the rows of a table, with the answer in the table's own terms."""

from gpu_kmeans.segmentation.jobs import choose_k_table, predict_table, segment
from gpu_kmeans.segmentation.result import Segmentation

__all__ = ["Segmentation", "choose_k_table", "predict_table", "segment"]
