import psutil
import pytest

from phimap.compute.memory import free_memory

MB = 10**6
VERSION_1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 50 * MB,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 30 * MB,
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {5 * MB}\n",
}
VERSION_2 = {
    "proc/self/cgroup": "0::/pod/job\n",
    "sys/fs/cgroup/pod/job/memory.max": "max\n",
    "sys/fs/cgroup/pod/memory.max": 50 * MB,
    "sys/fs/cgroup/pod/memory.current": 30 * MB,
    "sys/fs/cgroup/pod/memory.stat": f"anon 7\ninactive_file {5 * MB}\n",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_a_container_has_its_limit_less_what_it_cannot_give_back(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    assert free_memory(tmp_path) == 25 * MB


def test_with_no_container_it_is_the_machines(tmp_path):
    assert free_memory(tmp_path) == pytest.approx(psutil.virtual_memory().available, rel=0.5)
