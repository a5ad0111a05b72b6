"""The real CuPy wheel on a simulated card: `python -m pytest --simulator -m gpu`.

CuPy runs unchanged, with its argument checks, type rules, memory pools, code generator and NVRTC. The PTX that NVRTC
makes is translated to C and run on the host, so values come from CuPy's own kernels, which flush tiny float32 values to
zero. The project's kernels run in Triton's interpreter, on the same memory.

This needs Linux, gcc 12 or later and Python.h. It relies on CuPy's private layout, so requirements.txt pins CuPy.
"""

import contextlib
import functools
import os
import sys

from tests import native


@contextlib.contextmanager
def simulated_card():
    """Give CuPy the simulated card, which it then keeps for good, and interpret kernels while the context lasts."""
    _install()
    from tests.interpreter import interpreting

    with interpreting():
        yield


@functools.cache
def _install():
    if "cupy" in sys.modules:
        raise RuntimeError("The card must be simulated before CuPy is imported")
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    os.environ["CUPY_NVRTC_USE_PCH"] = "1"  # precompiled headers save most of NVRTC's time
    os.environ["CUPY_CACHE_DIR"] = str(native.CACHE / "cupy")

    from tests.simulator import card

    card.install()

    # This imports the rest of CuPy, whose modules copy the addresses of the runtime's functions as they load.
    from tests.simulator import libraries

    libraries.install()
