"""The memory that is available to this process."""

from collections.abc import Iterator
from pathlib import Path

import psutil

# By controller (v2, then v1): the mount directory, the file of the limit, and the entry of
# memory.stat that counts memory which the kernel can't reclaim.
_CGROUP_LAYOUTS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def get_available_memory(root: Path = Path("/")) -> int:
    """Return the available bytes, within the limits of a container or a batch job.

    psutil reports only the host's memory. `root` is the directory that holds proc and sys.
    """
    return min([psutil.virtual_memory().available, *_iterate_cgroup_available_bytes(root)])


def _iterate_cgroup_available_bytes(root: Path) -> Iterator[int]:
    """Yield the bytes left under the limit of the process's cgroup, and of each ancestor."""
    for line in _read_lines(root / "proc/self/cgroup"):
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUP_LAYOUTS:
            continue
        mount, limit_file, usage_key = _CGROUP_LAYOUTS[controller]
        group = Path(name.lstrip("/"))
        for directory in (root / mount / path for path in (group, *group.parents)):
            for limit in filter(str.isdigit, _read_lines(directory / limit_file)):
                usage = dict(map(str.split, _read_lines(directory / "memory.stat")))
                yield max(int(limit) - int(usage.get(usage_key, 0)), 0)


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text().splitlines()
    except OSError:
        return []
