"""`load`: a saved model as an estimator."""

from typing import Any

from gpu_kmeans.estimators.balanced import BalancedKMeans
from gpu_kmeans.estimators.bisecting import BisectingKMeans
from gpu_kmeans.estimators.kmeans import KMeans
from gpu_kmeans.estimators.minibatch import MiniBatchKMeans
from gpu_kmeans.estimators.product import ProductQuantizer
from gpu_kmeans.estimators.residual import ResidualQuantizer
from gpu_kmeans.storage.archive import FileOrName
from gpu_kmeans.storage.model_file import read_model

_ESTIMATORS = KMeans, BalancedKMeans, BisectingKMeans, MiniBatchKMeans, ProductQuantizer, ResidualQuantizer
_CLASSES = {estimator.__name__: estimator for estimator in _ESTIMATORS}


def load(path: FileOrName, **parameters: Any) -> Any:
    """Open a model that an estimator's `save` wrote. Nothing in the file is run or unpickled.

    Parameters
    ----------
    path : str, path-like or binary file
        The model's file or URL, or a file object, which is read to its end.
    **parameters
        Replace saved parameters, such as `device="cpu"`. A function as `metric` must be given again this way.

    Returns
    -------
    model : estimator
        Of the class that was saved. Fitted, with NumPy arrays. It runs on a GPU if its `device` allows and there is
        one. A table's columns and scaling are its `features_`.

    Raises
    ------
    ValueError
        If the file is damaged, is no model, or has a newer format.
    """
    return read_model(path, _CLASSES, parameters)
