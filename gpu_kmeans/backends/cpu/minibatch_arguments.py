"""What the kernels of a mini-batch step are given, beside the tuples of `arguments.py`."""

from typing import NamedTuple

from gpu_kmeans.backends.cpu.arguments import Float64s, Int32s

DIRECT_FEATURES = 32  # the most that `label_directly` takes


class Batch(NamedTuple):
    labels: Int32s  # (rows,)
    n_rows: int
    costs: Float64s  # (rows,): to be filled with squared distances, if the rows are dense


class Running(NamedTuple):
    """`Averages`, which a step changes in place."""

    means: Float64s  # (k, features)
    centers: Float64s  # (k, features)
    counts: Float64s  # (k,)
    shifts: Float64s  # (k,): to be filled with each mean's squared step
    n_features: int
    is_float32: int
    is_spherical: int


class Members(NamedTuple):
    """One thread's scratch for a cluster."""

    positions: Int32s  # (rows,)
    sums: Float64s  # (features padded to LANES,): zeros between tasks
    origin: Float64s  # likewise long: the point that the sums are taken about
