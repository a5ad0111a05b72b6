"""Pictures of fitted models. Each function draws on the Matplotlib axes given, or on new ones, and returns them."""

try:
    import matplotlib.pyplot  # noqa: F401
except ImportError as error:
    raise ImportError("Plots need Matplotlib: pip install matplotlib, or the plot extra") from error

from gpu_kmeans.plot.curves import choice_of_k, convergence
from gpu_kmeans.plot.drawing import save
from gpu_kmeans.plot.heatmap import profile
from gpu_kmeans.plot.scatter import clusters
from gpu_kmeans.plot.tree import dendrogram

__all__ = ["choice_of_k", "clusters", "convergence", "dendrogram", "profile", "save"]
