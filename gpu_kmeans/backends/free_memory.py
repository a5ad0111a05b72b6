"""How much more memory this process can take, on the host or on the current device."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# By the controller in /proc/self/cgroup: the files of the limit and the use, and the entries for cached files.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
}
# A table in memory takes several times its file: decompressed, as a matrix, and scaled.
FILE_SHARE = 1 / 8
# The upper bound serves systems that do not say how much memory is free.
LEAST_HELD_BYTES, MOST_HELD_BYTES = 1 << 20, 1 << 31


def free_bytes(xp: Any) -> float:
    """Infinite on a host that does not say."""
    if xp is np:
        return min([*_process_room(), *_cgroup_room()], default=math.inf)
    pool = xp.get_default_memory_pool()
    free = xp.cuda.Device().mem_info[0] + pool.free_bytes()
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


def room_for_files(memory_limit: int | None) -> float:
    return FILE_SHARE * min(memory_limit or math.inf, free_bytes(np))


def held_bytes(memory_limit: int | None) -> float:
    """How much of some shards to hold on the host at once."""
    return min(max(LEAST_HELD_BYTES, room_for_files(memory_limit)), MOST_HELD_BYTES)


def _number(path: Path, name: str = "") -> int | None:
    """The number after `name` at the start of a line. None for "max", "unlimited" or no such file."""
    with contextlib.suppress(OSError):
        if found := re.search(rf"^{name}\b:?\s*(\d+)", path.read_text(), re.MULTILINE):
            return int(found[1])
    return None


def _process_room() -> Iterator[int]:
    if (available := _number(PROC / "meminfo", "MemAvailable")) is not None:
        yield 1024 * available
    for limit_name, use_name in (("Max address space", "VmSize"), ("Max data size", "VmData")):
        if (limit := _number(PROC / "self/limits", limit_name)) is not None:
            yield limit - 1024 * (_number(PROC / "self/status", use_name) or 0)


def _cgroup_room() -> Iterator[int]:
    """Under the limit of this process's group, and of each group above it. Cached files give way."""
    try:
        memberships = [line.split(":", 2) for line in (PROC / "self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controller, name in memberships:
        if controller in _CGROUP_FILES:
            limit_file, use_file, caches = _CGROUP_FILES[controller]
            group = Path(name.lstrip("/"))
            for folder in (CGROUPS / controller / level for level in (group, *group.parents)):
                if (limit := _number(folder / limit_file)) is not None:
                    cached = sum(_number(folder / "memory.stat", entry) or 0 for entry in caches)
                    yield limit - (_number(folder / use_file) or 0) + cached
