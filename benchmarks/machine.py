"""What the benchmarks' command lines share: the device to run on, and a line about it."""

import argparse
import importlib.metadata
import platform
import re
from pathlib import Path

from joblib import cpu_count
from threadpoolctl import threadpool_info

from benchmarks.kernel_sets import compile_all
from gpu_kmeans.backends.select import BackendInfo, describe_backend


def chosen_backend(parser: argparse.ArgumentParser, device: str) -> tuple[BackendInfo, bool]:
    """The backend for `--device`, and whether it is a GPU. It also waits for the CPU's kernels.

    Exits if a GPU was asked for and there is none.
    """
    info = describe_backend(device)
    if device == "cuda" and info.device == "cpu":
        parser.error(f"{info.reason}. {info.cure}")
    if info.device == "cpu":
        compile_all()
    return info, info.device != "cpu"


def blas_threads() -> int:
    return max((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default=cpu_count())


def describe_machine(info: BackendInfo) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    hardware = [info.card, f"{model[1] if model else platform.machine()}, {cpu_count()} cores"]
    hardware.append(f"BLAS threads: {blas_threads()}")
    versions = dict(info.versions)
    for name in ("torch", "flashlib", "flash-kmeans") if info.card else ():
        versions[name] = next((found.version for found in importlib.metadata.distributions(name=name)), "absent")
    software = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"Hardware: {'; '.join(filter(None, hardware))}. Backend: {info.backend}, {info.kernels}.\n\n{software}\n"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)
