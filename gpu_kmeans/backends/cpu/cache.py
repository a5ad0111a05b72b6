"""The compiled kernels on disk."""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpu_kmeans.backends.caches import cpu_kernel_caches
from gpu_kmeans.backends.cpu.target import Target

DIGEST_BYTES = 32
ROOT = Path(__file__).parents[3]
ALWAYS_COMPILED = f"{__package__}.compiler", f"{__package__}.handover"
IMPORT = re.compile(rb"\nfrom (gpu_kmeans\S*) import")


def cache_paths(target: Target, kernels: Sequence[str]) -> list[Path]:
    """Where the code of `kernels` for this target and these sources may be. The last place can be written."""
    import llvmlite

    sources = _sources([*(f"gpu_kmeans.{kernel.rpartition('.')[0]}" for kernel in kernels), *ALWAYS_COMPILED])
    key = hashlib.sha256(repr((target, kernels, llvmlite.__version__)).encode() + b"".join(sources))
    return [folder / f"kernels-{key.hexdigest()[:32]}" for folder in cpu_kernel_caches()]


def _sources(modules: list[str]) -> list[bytes]:
    """The text of these modules and of all that they import from the package, so other edits compile nothing."""
    paths = [ROOT.joinpath(*module.split(".")) for module in modules]
    found: dict[Path, bytes] = {}
    for path in paths:  # which grows
        for file in sorted(path.glob("*.py")) if path.is_dir() else [path.with_suffix(".py")]:
            if file not in found:
                found[file] = file.read_bytes()
                paths += [ROOT.joinpath(*name.decode().split(".")) for name in IMPORT.findall(found[file])]
    return list(found.values())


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
