"""Compile C for the simulators, and keep the result for later runs."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(__file__).parents[1] / "build" / "simulator"


def shared_library(source, *options, name="library.so"):
    """The path of a shared library made from `source`. Several processes may ask for the same one at once."""
    folder = CACHE / hashlib.sha256(repr((source, options)).encode()).hexdigest()[:32]
    if not (folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            built = Path(scratch, name)
            command = ["gcc", "-shared", "-fPIC", "-pipe", *options, "-xc", "-", "-lm", "-o", built]
            subprocess.run(command, input=source, text=True, check=True)
            built.replace(folder / name)
    return folder / name
