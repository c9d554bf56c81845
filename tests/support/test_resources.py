"""The cores and the memory that launchers and control groups leave a process, on a made-up node of 64 cores."""

import os

import pytest

from towpath.support import cgroups, settings

GIB = 1 << 30
V2 = "0::/job/step/task", ["/ {}/all rw shared:9 - cgroup2 cgroup2 rw,nsdelegate"]
V1 = (
    "5:cpuset:/job\n4:memory:/job/step\n3:cpu,cpuacct:/job/step\n1:name=systemd:/user\n0::/user",
    [
        "/ {}/unified rw - cgroup2 cgroup2 rw",
        *(f"/ {{}}/{name} rw - cgroup cgroup rw,{name}" for name in ("cpuset", "cpu,cpuacct", "memory")),
    ],
)
DOCKER_V1 = "4:memory:/docker/a b", [r"/docker/a\040b {}/with\040space ro master:1 - cgroup cgroup rw,memory"]
DOCKER_V2 = "0::/", ["/ {}/all ro - cgroup2 cgroup rw"]
ELSEWHERE = "0::/ours", ["/theirs {}/all ro - cgroup2 cgroup rw"]


@pytest.fixture
def node(tmp_path, monkeypatch):
    def describe(layout=("", []), files=None, allowed=64, **variables):
        groups, mounts = layout
        lines = ["/ / rw - ext4 /dev/sda rw", *(mount.format(tmp_path) for mount in mounts)]
        mountinfo = "".join(f"30 20 0:5 {line}\n" for line in lines)
        for name, text in {"cgroup": groups, "mountinfo": mountinfo, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(os, "environ", variables)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)))

    monkeypatch.setattr(cgroups, "_PROC", str(tmp_path))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 256 * GIB // 4096}.get)
    for name in ("cores", "memory_bytes"):
        monkeypatch.setattr(cgroups, name, getattr(cgroups, name).__wrapped__)
    return describe


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({}, 64),
        ({"PMI_LOCAL_SIZE": "4"}, 16),
        ({"SLURM_STEP_TASKS_PER_NODE": "8"}, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x3),2,16(x2)", "SLURM_NODEID": "2"}, 16),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x3),2,16(x2)", "SLURM_NODEID": "3"}, 32),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x3),2,16(x2)", "SLURM_NODEID": "5"}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 8),
        ({"SLURM_TASKS_PER_NODE": "8"}, 64),  # A batch script is one process.
        ({"SLURM_STEP_TASKS_PER_NODE": "128"}, 1),
        ({"SLURM_STEP_TASKS_PER_NODE": "8", "TOWPATH_THREADS": "20"}, 20),
    ],
)
def test_ranks_share_the_node(node, variables, threads):
    node(**variables)
    assert settings.cpu_threads() == threads


@pytest.mark.parametrize(
    ("layout", "files", "threads"),
    [
        (V2, {"all/job/step/task/cpu.max": "max 100000"}, 64),
        (V2, {"all/job/cpu.max": "250000 100000", "all/job/step/task/cpu.max": "800000 100000"}, 3),
        (V2, {"all/other/cpu.max": "100000 100000"}, 64),
        (DOCKER_V2, {"all/cpu.max": "10000 100000"}, 1),
        (ELSEWHERE, {"all/cpu.max": "10000 100000"}, 64),
        (V1, {"cpu,cpuacct/job/cpu.cfs_quota_us": 200000, "cpu,cpuacct/job/cpu.cfs_period_us": 50000}, 4),
        (V1, {"cpu,cpuacct/job/cpu.cfs_quota_us": -1, "cpu,cpuacct/job/cpu.cfs_period_us": 50000}, 64),
    ],
)
def test_a_quota_limits_the_threads(node, layout, files, threads):
    node(layout, files)
    assert settings.cpu_threads() == threads


@pytest.mark.parametrize(
    ("layout", "files"),
    [
        (V2, {"all/job/step/cpuset.cpus.effective": "0-7,32-38,40"}),
        (V1, {"cpuset/job/cpuset.effective_cpus": "16-31"}),
        (V2, {"all/job/cpu.max": "1600000 100000"}),
    ],
)
@pytest.mark.parametrize(("allowed", "threads"), [(16, 4), (4, 4), (2, 2)])
def test_ranks_share_their_part_of_a_node(node, layout, files, allowed, threads):
    node(layout, files, allowed, SLURM_STEP_TASKS_PER_NODE="4")
    assert settings.cpu_threads() == threads


@pytest.mark.parametrize(
    ("layout", "files", "gibibytes"),
    [
        (V2, {"all/job/step/task/memory.max": "max"}, 256),
        (V2, {"all/job/memory.max": 4 * GIB, "all/job/step/memory.max": 8 * GIB}, 4),
        (DOCKER_V2, {"all/memory.max": 2 * GIB}, 2),
        (V1, {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/job/step/memory.limit_in_bytes": 3 * GIB}, 3),
        (DOCKER_V1, {"with space/memory.limit_in_bytes": 5 * GIB}, 5),
        (DOCKER_V1, {"with space/memory.stat": f"rss 1\nhierarchical_memory_limit {6 * GIB}"}, 6),
    ],
)
def test_the_memory_is_the_least_that_any_group_above_allows(node, layout, files, gibibytes):
    node(layout, files)
    assert cgroups.memory_bytes() == gibibytes * GIB
