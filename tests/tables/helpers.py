import numpy as np
import pandas as pd
import pyarrow as pa

from gpu_kmeans.preparation import prepare
from gpu_kmeans.tables.reading import as_table

MEASURED = np.random.default_rng(0).normal(size=12)
VALUES = np.array([[1.5, 0, 2], [0, 0, 3.5], [4, 7, 0], [0, 0, 0]])
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"])


def table(**columns):
    return as_table(pa.table(columns))


def matrix_of(source, **options):
    return prepare(as_table(source), **options).matrix[:]
