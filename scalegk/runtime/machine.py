"""The memory that this process can really have, container and batch-system limits included."""

from contextlib import suppress
from pathlib import Path

import psutil

# For control groups 2 and 1: the folder under the mount point, the limit, the use, and the droppable cache.
_FILES = {
    "": ("", "memory.max", "memory.current", "inactive_file active_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file total_active_file"),
}


def available_memory(root: Path = Path("/")) -> int:
    """What is free, or what the tightest enclosing control group has left, plus what this process holds."""
    room = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller in _FILES:
                mount, limit, usage, cache = _FILES[controller]
                for group in (Path(path), *Path(path).parents):
                    folder = root / "sys/fs/cgroup" / mount / group.relative_to("/")
                    with suppress(OSError, ValueError):  # "max" means no limit
                        counts = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                        held = int((folder / usage).read_text()) - sum(int(counts.get(key, 0)) for key in cache.split())
                        room.append(int((folder / limit).read_text()) - held)
    return int(min(room) + psutil.Process().memory_info().rss)
