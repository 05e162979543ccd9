"""Threads and memory follow what the machine and a container allow."""

import os
import sys

import pytest

from llmchat.core.engine.cpu.thread_count import ThreadCount
from llmchat.core.system.limits import container_memory, default_threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="affinity and control groups are Linux's")
V1 = {"proc/self/cgroup": "4:cpu,cpuacct:/job\n", "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000\n"}
V2 = {"proc/self/cgroup": "0::/pod/job\n"}


def machine(root, files):
    """16 cores with two threads each."""
    cores = {
        f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 16},{n % 16 + 16}" for n in range(32)
    }
    for name, text in (cores | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("affinity", "files", "threads"),
    [
        (range(32), {}, 16),
        ([0, 1, 2, 16], {}, 3),
        (range(32), {"sys/devices/cpu_atom/cpus": "6-15,22-31\n"}, 6),
        (range(32), {"sys/devices/cpu_atom/cpus": "2-15,18-31\n"}, 16),
        (range(8, 12), {"sys/devices/cpu_atom/cpus": "6-15,22-31\n"}, 4),
        (range(32), V2 | {"sys/fs/cgroup/pod/job/cpu.max": "max 100000\n"}, 16),
        (range(32), V2 | {"sys/fs/cgroup/pod/job/cpu.max": "150000 100000\n"}, 2),
        (range(32), V2 | {"sys/fs/cgroup/pod/cpu.max": "20000 100000\n"}, 1),
        (range(32), V1 | {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "400000\n"}, 4),
        (range(32), V1 | {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "-1\n"}, 16),
    ],
)
def test_default_threads(tmp_path, monkeypatch, affinity, files, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(affinity))
    assert default_threads(machine(tmp_path, files)) == threads


def test_the_tightest_memory_limit_counts_less_what_we_hold(tmp_path):
    limits = {"sys/fs/cgroup/pod/memory.max": f"{10**11}\n", "sys/fs/cgroup/pod/job/memory.max": "max\n"}
    assert 9 * 10**10 < container_memory(machine(tmp_path, V2 | limits)) < 10**11


@pytest.mark.parametrize(("threads", "free"), [(2, 1), (8, 7), (8, 3)])
def test_the_team_shrinks_to_the_free_cores_and_grows_back(threads, free):
    def used(cores):
        """Passes of 30 ms, of which half is a stall if there are more threads than cores."""
        for _ in range(1000):
            yield (now := in_use.threads)
            in_use.note(0.03, 0.03 * now * (0.55 if now > cores else 0.97))

    in_use = ThreadCount(threads)
    assert set(used(threads)) == {threads}
    assert list(used(free)).count(free) > 850
    assert list(used(threads))[200:] == [threads] * 800
