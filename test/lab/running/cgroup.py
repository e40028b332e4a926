"""A memory limit that the kernel enforces, under cgroup v1 or v2."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lab import LabError

ROOT = Path("/sys/fs/cgroup")


def _place(limit_bytes: int) -> tuple[Path, dict[str, int]]:
    """The parent of our cgroup, and the files to set: the limit first, then the one that forbids swap."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if "memory" in controllers.split(","):
            nested = ROOT / "memory" / own.lstrip("/")
            files = {"memory.limit_in_bytes": limit_bytes, "memory.memsw.limit_in_bytes": limit_bytes}
            return nested if nested.is_dir() else ROOT / "memory", files
    # Under v2 a cgroup that holds processes, as ours does, cannot have children with limits.
    return ROOT, {"memory.max": limit_bytes, "memory.swap.max": 0}


@contextmanager
def memory_cgroup(limit_bytes: int) -> Iterator[Path]:
    """Yields the file that takes a member's pid. Members must have ended before the exit."""
    parent, files = _place(limit_bytes)
    with ExitStack() as stack:
        try:
            folder = Path(tempfile.mkdtemp(prefix="lanes-lab-", dir=parent))
            stack.callback(folder.rmdir)
            for index, (name, value) in enumerate(files.items()):
                if index == 0 or (folder / name).exists():
                    (folder / name).write_text(str(value))
        except OSError as error:
            raise LabError(f"broker.memory_limit: cannot make a memory cgroup under {parent}: {error}") from None
        yield folder / "cgroup.procs"
