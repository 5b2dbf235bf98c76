from types import SimpleNamespace

import pytest

from pyrelfac.sampling import memory

HOST_BYTES = 10_000


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, HOST_BYTES),
        ("0::/", {"memory.max": "max"}, HOST_BYTES),
        ("0::/", {"memory.max": "99000", "memory.stat": "anon 100"}, HOST_BYTES),
        ("0::/", {"memory.max": "1000", "memory.stat": "anon 100\nfile 800"}, 900),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "500"}, 500),
        (
            "5:cpu,cpuacct:/docker/id\n4:memory:/docker/id",
            {"memory/memory.limit_in_bytes": "2000", "memory/memory.stat": "total_rss 300"},
            1700,
        ),
    ],
)
def test_available_memory_is_the_lowest_limit(membership, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(
        memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=HOST_BYTES)
    )
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory.get_available_memory(tmp_path) == expected
