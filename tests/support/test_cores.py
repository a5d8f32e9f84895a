import pytest

from vreid_infer.support import cores

V1 = "5:memory:/a\n4:cpu,cpuacct:/docker/abc\n"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "20000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/pods/one\n", {"pods/cpu.max": "300000 100000", "pods/one/cpu.max": "max 100000"}, 3),
        ("0::/pods/one\n", {"pods/cpu.max": "800000 100000", "pods/one/cpu.max": "400000 100000"}, 4),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "200000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, 2),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, None),
        (None, {}, None),
    ],
)
def test_a_containers_quota(tmp_path, membership, files, expected):
    if membership:
        (tmp_path / "cgroup").write_text(membership)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.cpu_quota(tmp_path / "cgroup", tmp_path) == expected


def test_the_quota_bounds_the_default_and_not_a_choice(monkeypatch):
    monkeypatch.setattr(cores, "_own_quota", lambda: 1)
    assert (cores.thread_count(None), cores.thread_count(6)) == (1, 6)
