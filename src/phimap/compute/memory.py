"""How much memory this process may still take."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

# By the controllers in /proc/self/cgroup: the folder, the limit, the use, and the cache within it.
_VERSIONS = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_memory(root: Path = Path("/")) -> int:
    """Give the machine's free bytes, or what a container's limit leaves if that is less."""
    free, listing = [psutil.virtual_memory().available], root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controllers, own = line.split(":", 2)
        if controllers not in _VERSIONS:
            continue
        mount, limit, use, cache = _VERSIONS[controllers]
        # A limit on any group above this one holds too, and a container mounts its own as the top.
        for group in (PurePosixPath(own), *PurePosixPath(own).parents):
            folder = root / "sys/fs/cgroup" / mount / group.relative_to("/")
            with suppress(OSError, ValueError):  # no such group here, or a limit of "max"
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                free.append(room + int(counts.get(cache, 0)))
    return max(min(free), 0)
