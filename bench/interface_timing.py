"""Clocks for bench/interfaces.py, and the row that sets snug's time beside a peer's."""

import http.client
import json
import resource
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from serving import Server

_FEWEST_ROUNDS = 3
_LEAST_SECONDS = 0.25  # Quick jobs are repeated for this long.
_MOST_SECONDS = 4.0  # Slow ones get no further round after this.
# Does a job once, and returns the seconds that it took.
Timer = Callable[[], float]


@dataclass(frozen=True)
class Row:
    job: str
    size: str
    clock: str
    seconds: float
    peer: str
    peer_seconds: float

    @property
    def gap(self) -> float:
        return self.seconds / self.peer_seconds


def fastest(*timers: Timer) -> list[float]:
    """Each timer's best time. They take turns, so that a slow spell of the machine affects all alike."""
    start = time.perf_counter()
    rounds: list[list[float]] = []
    while True:
        rounds.append([timer() for timer in timers])
        spent = time.perf_counter() - start
        if spent > (_LEAST_SECONDS if len(rounds) >= _FEWEST_ROUNDS else _MOST_SECONDS):
            return [min(times) for times in zip(*rounds, strict=True)]


def compare(job: str, size: str, clock: str, ours: Timer, peers: Mapping[str, Timer]) -> Row:
    """Against the fastest of the peers."""
    seconds, *others = fastest(ours, *peers.values())
    peer_seconds, peer = min(zip(others, peers, strict=True))
    return Row(job, size, clock, seconds, peer, peer_seconds)


def timed(clock: Callable[[], float], job: Callable[..., object], *arguments: object) -> Timer:
    def timer() -> float:
        start = clock()
        job(*arguments)
        return clock() - start

    return timer


wall = time.perf_counter
own_cpu = time.thread_time


def children_cpu() -> float:
    """Of the commands that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def require(condition: object, complaint: str) -> None:
    """A time means nothing if the job was not done."""
    if not condition:
        raise SystemExit(complaint)


def run(*command: object, stdin: bytes = b"", statuses: tuple[int, ...] = (0,)) -> bytes:
    words = [str(word) for word in command]
    result = subprocess.run(words, input=stdin, capture_output=True)
    require(result.returncode in statuses, f"{' '.join(words)[:300]} failed:\n{result.stderr.decode()}")
    return result.stdout


class Client:
    """Keeps one connection open, as the SDKs do."""

    def __init__(self, server: Server) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port)
        self._clock_id = (~server.process.pid << 3) | 2  # What clock_getcpuclockid() gives on Linux.

    def server_cpu(self) -> float:
        return time.clock_gettime(self._clock_id)

    def fetch(self, path: str, body: object = None) -> bytes:
        """A GET if there is no body. Bytes go as they are, and all else as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        self._connection.request("GET" if body is None else "POST", path, data)
        response = self._connection.getresponse()
        content = response.read()
        require(response.status == 200, f"{path} gave {response.status}: {content[:500]!r}")
        return content

    def json(self, path: str, body: object = None) -> Any:
        return json.loads(self.fetch(path, body))
