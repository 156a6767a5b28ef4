"""What keeps a fork from inheriting a lock or a pipe that only a thread of its parent would close."""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator
from pathlib import Path

# While a thread holds this, the others wait to fork.
no_fork = threading.RLock()
_lock_descriptors: set[int] = set()


def _let_go_in_child() -> None:
    while _lock_descriptors:
        os.close(_lock_descriptors.pop())
    no_fork.release()


os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_let_go_in_child)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[int]:
    with no_fork:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        _lock_descriptors.add(descriptor)
    try:
        yield descriptor
    finally:
        with no_fork:
            _lock_descriptors.remove(descriptor)
            os.close(descriptor)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps out all other threads and processes. The file is there only meanwhile."""
    while True:
        with _opened(path) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.fstat(descriptor).st_nlink == 0:
                continue  # Its last holder has removed it.
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return
