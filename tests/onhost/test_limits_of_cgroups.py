"""The limits of cgroups, as each kind of host shows them."""

import os

import pytest

from llamalift.onhost.system import allocation, limits

GIB = 1 << 30
V2 = "30 20 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "37 36 0:33 {0} /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
    "39 36 0:35 {0} /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
    "40 36 0:36 {0} /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
    "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Lays out a machine of 96 CPUs on 48 cores, and 512 GiB."""
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 512, "SC_PAGE_SIZE": GIB}.get)

    def lay(files, own="/", v1_mounted=None, allowed=range(96)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed), raising=False)
        texts = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
        texts["proc/self/cgroup"] = f"0::{own}\n"
        texts["proc/self/mountinfo"] = V2
        if v1_mounted:
            texts["proc/self/cgroup"] = f"4:memory:{own}\n3:cpuset:/\n2:cpu,cpuacct:{own}\n0::/\n"
            texts["proc/self/mountinfo"] = V1.format(v1_mounted)
        for cpu in allowed:
            texts[f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings"] = str(cpu // 2)
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path

    return lay


def v1_quota(folder, quota):
    names = (f"cpu,cpuacct{folder}/cpu.cfs_{name}_us" for name in ("quota", "period"))
    return dict(zip(names, (quota, 100000), strict=True))


@pytest.mark.parametrize(
    ("files", "where", "cpus"),
    [
        ({}, {}, None),
        ({"cpu.max": "max 100000", "pids.max": "max"}, {}, None),
        ({"cpu.max": "765000 100000"}, {}, 7),
        ({"cpu.max": "25000 100000"}, {}, 1),
        ({"cpu.max": "20000000 100000"}, {}, None),
        ({"a/cpu.max": "400000 100000", "a/b/cpu.max": "900000 100000"}, {"own": "/a/b"}, 4),
        ({"other/cpu.max": "400000 100000"}, {"own": "/a"}, None),
        ({"cpu.max": "400000 100000"}, {"own": "/../a"}, 4),
        ({"cpu.max": "2000000 100000"}, {"allowed": range(6)}, 6),
        ({"pids.max": 1024}, {}, 64),
        ({"a/pids.max": 10813}, {"own": "/a"}, None),
        (v1_quota("", -1), {"v1_mounted": "/"}, None),
        (v1_quota("", 765000), {"own": "/docker/1", "v1_mounted": "/docker/1"}, 7),
        (v1_quota("/a", 300000) | v1_quota("/a/b", -1), {"own": "/a/b", "v1_mounted": "/"}, 3),
    ],
)
def test_the_cpus_are_the_least_that_any_cgroup_allows(host, files, where, cpus):
    assert limits.cpu_limit(host(files, **where)) == cpus


@pytest.mark.parametrize(
    ("files", "where", "gib"),
    [
        ({"memory.max": "max"}, {}, 512),
        ({"memory.max": 8 * GIB}, {}, 8),
        ({"a/memory.high": 6 * GIB, "a/b/memory.max": 8 * GIB}, {"own": "/a/b"}, 6),
        ({"memory/memory.limit_in_bytes": 9223372036854771712}, {"v1_mounted": "/"}, 512),
        ({"memory/a/memory.limit_in_bytes": GIB}, {"own": "/a", "v1_mounted": "/"}, 1),
        ({"memory/memory.stat": f"hierarchical_memory_limit {GIB}"}, {"v1_mounted": "/"}, 1),
    ],
)
def test_the_ram_is_the_least_that_any_cgroup_allows(host, files, where, gib):
    assert limits.memory_mib(host(files, **where)) == gib * 1024


def test_a_logins_limit_on_ram_does_not_hold_the_hosts_services(host):
    top = host({"memory.max": 64 * GIB, "user.slice/memory.max": GIB}, own="/user.slice")
    assert limits.memory_mib(top, own=False) == 64 * 1024


def test_no_core_gets_two_threads(host):
    assert limits.thread_limit(host({"cpu.max": "8000000 100000"})) == 48


def test_a_slurm_job_gets_a_thread_for_each_cpu_that_it_asked_for(host, monkeypatch):
    monkeypatch.setenv(allocation.MARK, "1")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "8")
    assert limits.thread_limit(host({}, allowed=range(8))) == 8


def test_a_server_gets_no_variable_where_nothing_is_limited(monkeypatch):
    monkeypatch.setattr(limits, "cpu_limit", lambda top: None)
    assert limits.server_variables(4) == {}
