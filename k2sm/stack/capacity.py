"""The cores and memory that this process may use. In a container these are less than the machine's."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import re
import sys
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for group in _groups("cpu")]
    return min([allowed, *(math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2)])


def memory_bytes() -> int:
    limits = [one for group in _groups("memory") for one in _numbers(group, "memory.max", "memory.limit_in_bytes")]
    return min([_free_on_the_machine(), *limits])


def _free_on_the_machine() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size, all memory, free memory, ...
        ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status)
        return status[2]
    with contextlib.suppress(OSError, IndexError):
        return 1024 * int(re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[0])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2  # macOS does not say what is free


def _groups(controller: str) -> list[Path]:
    """The folders of Linux's control groups, of either version, whose limits bind this process."""
    folders = []
    with contextlib.suppress(OSError):
        for line in os.fsdecode(_OWN_CGROUPS.read_bytes()).splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                inside = Path(group.lstrip("/"))
                folders += [_CGROUP / controllers / one for one in (inside, *inside.parents)]
    return folders


def _numbers(folder: Path, *names: str) -> list[int]:
    """What these files hold, without the "max" and -1 that stand for no limit."""
    words = []
    for name in names:
        with contextlib.suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]
