"""One `snug serve` that is a child of this process."""

import collections
import json
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from snug._errors import SnugError, error_from, stopped_error
from snug._forking import no_fork
from snug._program import find_program, log_line, program_environment

_KEPT_LINES = 8


def _follow_log(stream: IO[str], last_lines: collections.deque[str], shows_progress: bool) -> None:
    with stream:
        for line in map(str.rstrip, stream):
            last_lines.append(line)
            log_line(line)
            if shows_progress and " MB/s" in line:
                print(line, file=sys.stderr, flush=True)


def _stop(process: subprocess.Popen[str], parent_id: int, socket_path: Path) -> None:
    if os.getpid() != parent_id:
        return  # A fork's copy of the object.
    if process.poll() is None:
        socket_path.unlink(missing_ok=True)  # Now, while it cannot be another engine's.
        process.kill()
        process.wait()
    if process.stdout:
        process.stdout.close()


class EngineProcess:
    """It ends with stop(), when this object is collected, or with this process, however that ends."""

    def __init__(
        self, arguments: Sequence[str], variables: Mapping[str, str], socket_path: Path, shows_progress: bool
    ) -> None:
        self._parent_id = os.getpid()
        # A fork that held the engine's ends of the pipes would keep us waiting for them to close.
        with no_fork:
            self._process = subprocess.Popen(
                [
                    find_program(),
                    "serve",
                    "--json",
                    f"--parent={os.getpid()}",
                    f"--socket={socket_path}",
                    *arguments,
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                env=program_environment() | dict(variables),
                start_new_session=True,  # Ctrl-C and a notebook's interrupt are only for the call.
            )
        self.stop = weakref.finalize(self, _stop, self._process, self._parent_id, socket_path)
        self._last_lines: collections.deque[str] = collections.deque(maxlen=_KEPT_LINES)
        self._follower = threading.Thread(
            target=_follow_log, args=(self._process.stderr, self._last_lines, shows_progress), daemon=True
        )
        self._follower.start()
        self._printed: str | None = None
        self._lock = threading.Lock()

    def failure(self, wait_seconds: float) -> SnugError | None:
        """Why it ended, if it does within that time. Only its parent can tell."""
        if os.getpid() != self._parent_id:
            return None
        try:
            status = self._process.wait(wait_seconds)
        except subprocess.TimeoutExpired:
            return None
        self._follower.join()
        with self._lock:
            if self._printed is None:
                stdout = self._process.stdout
                self._printed = stdout.read() if stdout and not stdout.closed else ""
        if self._printed:
            return error_from(json.loads(self._printed)["error"])
        return stopped_error(status, "\n".join(self._last_lines))
