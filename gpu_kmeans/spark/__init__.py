"""k-means on Spark, in the manner of MLlib. See docs/reference/distributed.md."""

from gpu_kmeans.spark.model import KMeansModel, train

__all__ = ["KMeansModel", "train"]
