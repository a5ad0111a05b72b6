"""The connection behind `--scheduler`."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def connected(address: str | None) -> AbstractContextManager[Any]:
    """A Dask client, or None without an address."""
    if address is None:
        return nullcontext()
    if not address.strip():  # Dask would start a cluster of its own
        raise ValueError("--scheduler needs an address, such as tcp://node:8786")
    try:
        from distributed import Client
    except ImportError:
        raise ImportError('--scheduler needs Dask: pip install "dask[array,dataframe,distributed]"') from None
    return Client(address)
