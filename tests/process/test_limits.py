"""Limits on cores and memory, from control groups laid out as each kind of host does."""

from pathlib import Path

import pytest

from relaywatch.process.limits import available_memory, cores

JOB = "system.slice/slurmstepd.scope/job_7"
HOSTS = {
    "a container, version 2": {
        "cgroup": "0::/\n",
        "memory.max": "3000\n",
        "memory.stat": "anon 1000\nfile 1500\n",
        "cpu.max": "50000 100000\n",
    },
    "a limit on a group above the process's own": {
        "cgroup": f"0::/{JOB}/step_0/task_0\n",
        f"{JOB}/step_0/task_0/memory.max": "max\n",
        f"{JOB}/step_0/task_0/cpu.max": "max 100000\n",
        f"{JOB}/step_0/memory.max": "9000\n",
        f"{JOB}/memory.max": "2500\n",
        f"{JOB}/memory.stat": "anon 500\n",
        f"{JOB}/cpu.max": "100000 100000\n",
    },
    "a batch job, version 1": {
        "cgroup": "5:memory:/slurm/job_7\n3:cpu,cpuacct:/slurm/job_7\n1:name=systemd:/other\n",
        "memory/memory.limit_in_bytes": "9223372036854771712\n",
        "memory/slurm/job_7/memory.limit_in_bytes": "2100\n",
        "memory/slurm/job_7/memory.stat": "rss 1\ntotal_rss 100\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": "100000\n",
        "cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": "100000\n",
    },
    "a container that sees its group at the top, version 1": {
        "cgroup": "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n",
        "memory/memory.limit_in_bytes": "2000\n",
        "cpu/cpu.cfs_quota_us": "80000\n",
        "cpu/cpu.cfs_period_us": "100000\n",
    },
}


def root_with(files):
    for name, text in files.items():
        path = Path("proc/self" if name == "cgroup" else "sys/fs/cgroup", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Path()


@pytest.mark.parametrize("host", HOSTS)
def test_the_tightest_limit_counts_less_what_is_already_held(host):
    root = root_with(HOSTS[host])
    assert (available_memory(root), cores(root)) == (2000, 1)


def test_the_limit_of_another_group_does_not_count():
    without_limits = cores(Path())
    root = root_with({"cgroup": "0::/mine\n", "yours/memory.max": "1", "yours/cpu.max": "1 100"})
    assert available_memory(root) > 10**6
    assert cores(root) == without_limits
