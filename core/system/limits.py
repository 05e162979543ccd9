"""How much of the machine is ours: cores, affinity and a container's quotas."""

import contextlib
import ctypes
import os
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

ROOT = Path("/")
SYSCTL_BYTES = 128
CORE_RECORDS_BYTES = 2**16  # Windows describes a core in 48 bytes
FEWEST_FAST_CORES = 3  # a laptop with two has most of its speed in its four to eight efficiency cores


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """Yield our Linux control group and those above it, in both versions' layouts. Each may set a limit."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                path = Path(name.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / folder for folder in (path, *path.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Return the numbers in those of the files that exist. "max" and -1 mean no limit, and are left out."""
    words = []
    for name in names:
        with contextlib.suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdigit()]


def container_memory(root: Path = ROOT) -> int:
    """Return the bytes that a container's limit still leaves this process."""
    limits = [n for group in _groups("memory", root) for n in _numbers(group, "memory.max", "memory.limit_in_bytes")]
    return max(0, min(limits, default=sys.maxsize) - int(psutil.Process().memory_info().rss))


def _sysctl(name: str) -> bytes:
    """Return a value from the kernel of macOS, or nothing if it has none of that name."""
    value = ctypes.create_string_buffer(SYSCTL_BYTES)
    size = ctypes.c_size_t(SYSCTL_BYTES)
    failed = ctypes.CDLL(None).sysctlbyname(name.encode(), value, ctypes.pointer(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]


def _mac_performance_cores() -> int:
    """Count a Mac's cores without those for efficiency, or 0 if it does not say. An M5 Pro has two fast kinds."""
    levels = [f"hw.perflevel{level}" for level in range(int.from_bytes(_sysctl("hw.nperflevels"), "little"))]
    slower_but_fast = [level for level in levels[1:] if _sysctl(f"{level}.name").startswith(b"Performance")]
    return sum(int.from_bytes(_sysctl(f"{level}.physicalcpu"), "little") for level in levels[:1] + slower_but_fast)


def _windows_performance_cores() -> int:
    """Count the cores above the lowest efficiency class, which is 0 if all are alike."""
    records, size = ctypes.create_string_buffer(CORE_RECORDS_BYTES), ctypes.c_uint32(CORE_RECORDS_BYTES)
    classes, at = [], 0
    if ctypes.CDLL("kernel32").GetLogicalProcessorInformationEx(0, records, ctypes.pointer(size)):  # 0 asks for cores
        while at < size.value:
            length, efficiency_class = struct.unpack_from("<4xIxB", records, at)
            classes.append(efficiency_class)
            at += length
    return sum(one > min(classes) for one in classes)


def _linux_cores(root: Path) -> tuple[int, int]:
    """Count the physical cores that we may use, and those of them that are not Intel's efficiency cores."""
    efficient: set[int] = set()
    with contextlib.suppress(OSError):
        for span in re.findall(r"(\d+)(?:-(\d+))?", (root / "sys/devices/cpu_atom/cpus").read_text()):
            efficient.update(range(int(span[0]), int(span[1] or span[0]) + 1))
    cores = {}
    for cpu in os.sched_getaffinity(0):
        siblings = root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        cores[siblings.read_text() if siblings.exists() else cpu] = cpu not in efficient
    return len(cores), sum(cores.values())


def default_threads(root: Path = ROOT) -> int:
    """Return one thread for each physical core that we may use. More would only wait for each other.

    Each step of a pass waits for its slowest thread, so efficiency cores are left out, unless too few others remain.
    """
    cores, fast = psutil.cpu_count(logical=False) or os.cpu_count() or 1, 0
    if sys.platform == "linux":
        cores, fast = _linux_cores(root)
    elif sys.platform == "darwin":
        fast = _mac_performance_cores()
    elif sys.platform == "win32":
        cores = min(cores, len(psutil.Process().cpu_affinity()))
        fast = min(cores, _windows_performance_cores())
    if fast >= FEWEST_FAST_CORES:
        cores = fast
    for group in _groups("cpu", root):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, max(1, round(quota / period)))
    return int(cores)
