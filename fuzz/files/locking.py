"""One process at a time reads and changes a file that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Waits for its turn. The file need not exist yet."""
    from filelock import FileLock  # Most commands never need it.

    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock := path.with_name(f".{path.name}.lock"), mode=0o666):
        try:
            yield
        finally:  # A waiter notices that its file has gone, and locks a new one.
            lock.unlink(missing_ok=True)
