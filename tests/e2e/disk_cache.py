"""What torch and transformers made in earlier runs, under a hash of everything that it was made from.

An entry is one file, which appears whole by a rename and is never changed. So workers and checkouts share
the folder without locks, and an entry that is pruned stays readable where it is open.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import platform
import tempfile
from pathlib import Path

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "snug" / "e2e"
MOST_BYTES = 4 * 2**30
_LIBRARIES = ("numpy", "safetensors", "torch", "transformers")


def file_digest(path):
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        while piece := file.read(2**20):
            digest.update(piece)
    return digest.hexdigest()


@functools.cache
def _makers():
    import torch  # Here, so that pruning does not wait for it.

    # torch's random numbers and sums differ between instruction sets.
    processor = platform.machine(), torch.backends.cpu.get_cpu_capability()
    return file_digest(__file__), processor, [importlib.metadata.version(name) for name in _LIBRARIES]


@contextlib.contextmanager
def entry(key, write):
    """Gives the entry open for reading, after write(file) if there is none. The key counts by its repr()."""
    path = FOLDER / hashlib.sha256(repr((_makers(), key)).encode()).hexdigest()
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            os.utime(file.fileno())
        except FileNotFoundError:
            FOLDER.mkdir(parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(".draft", dir=FOLDER)
            stack.callback(Path(draft).unlink, missing_ok=True)
            file = stack.enter_context(os.fdopen(descriptor, "w+b"))
            write(file)
            file.flush()
            os.fsync(descriptor)  # Or a power cut could leave a short file under the final name.
            Path(draft).replace(path)
            file.seek(0)
        yield file


def prune():
    """Keeps the most recently used entries that fit in MOST_BYTES."""
    found = []
    for path in FOLDER.glob("*"):
        with contextlib.suppress(FileNotFoundError):  # Another run may have got there first.
            found.append((path.stat(), path))
    total_bytes = 0
    for status, path in sorted(found, key=lambda pair: pair[0].st_mtime, reverse=True):
        total_bytes += status.st_size
        if total_bytes > MOST_BYTES:
            path.unlink(missing_ok=True)
