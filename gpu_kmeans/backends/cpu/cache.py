"""The compiled kernels on disk."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpu_kmeans.backends.block import SPAN_ROWS
from gpu_kmeans.backends.caches import cpu_kernel_caches
from gpu_kmeans.backends.cpu.target import Target

DIGEST_BYTES = 32
PACKAGE = Path(__file__).parents[2]


def cache_paths(target: Target, kernels: Sequence[str]) -> list[Path]:
    """Where the code of `kernels` for this target and these sources may be. The last place can be written."""
    import llvmlite

    key = hashlib.sha256(repr((target, kernels, llvmlite.__version__, SPAN_ROWS)).encode())
    modules = {PACKAGE.joinpath(*name.split(".")[:-1]).with_suffix(".py") for name in kernels}
    for source in sorted({*Path(__file__).parent.glob("*.py"), *modules}):
        key.update(source.read_bytes())
    return [folder / f"kernels-{key.hexdigest()[:32]}" for folder in cpu_kernel_caches()]


def read_code(path: Path) -> bytes | None:
    """None if the file is absent or damaged."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        digest, code = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
        if hashlib.sha256(code).digest() == digest:
            return code
    return None


def write_code(path: Path, code: bytes) -> None:
    """Whole or not at all, behind its checksum, and readable by other users of the folder."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(hashlib.sha256(code).digest() + code)
    os.chmod(file.name, 0o644)
    os.replace(file.name, path)
