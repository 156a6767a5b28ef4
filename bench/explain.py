#!/usr/bin/env python3
"""Times `snug explain` on very large logs, and measures its memory. Prints Markdown.

Each log is written to a temporary file and ends in the failure, which must be found. Exit status 1 means that
a target was missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sizes import MIB, parse_size

CAUSE = "other_process_holds_gpu"
_LEAST_BYTES_PER_SECOND = 100e6
_MOST_BYTES = 64 * MIB
_SERVING = (
    "\x1b[36m(APIServer pid=41)\x1b[0m INFO 03-01 10:00:00 [loggers.py:123] Engine 000: Avg prompt "
    "throughput: 812.4 tokens/s, Avg generation throughput: 96.1 tokens/s, Running: 7 reqs, GPU KV cache "
    "usage: 31.2%\n\x1b[36m(APIServer pid=41)\x1b[0m INFO:     192.0.2.7:51514 - "
    '"POST /v1/chat/completions HTTP/1.1" 200 OK\n'
)
_FAILURE = (
    "ValueError: Free memory on device (1.50/22.05 GiB) on startup is less than desired GPU memory "
    "utilization (0.9, 19.84 GiB).\n"
)
_FRAME = '[rank0]:   File "/env/site-packages/vllm/model_executor/models/llama.py", line 340, in forward\n'
_LOGS = {
    "a server's log": _SERVING,
    "the same as one line of JSON": json.dumps({"timestamp": 1740823200000, "message": _SERVING}) + ", ",
    "the same as CSV": "".join(
        '1740823200000,"{}",AllTraffic/i-0a1b\n'.format(line.replace('"', '""'))
        for line in _SERVING.splitlines()
    ),
    "nothing but tracebacks": _FRAME,
    "one line of one letter": "a",
}


def write_log(path: Path, size_bytes: int, unit: str = _SERVING) -> None:
    """Repeats the unit up to that size, and ends with a failure whose cause is CAUSE."""
    block = unit.encode() * (min(size_bytes, MIB) // len(unit) + 1)
    with path.open("wb") as log:
        while log.tell() < size_bytes:
            log.write(block)
        log.write(b" " + _FAILURE.encode())


def _measure(program: Path, unit: str, size_bytes: int) -> tuple[float, int]:
    """Bytes for each second of processor time, and the peak of resident memory."""
    with tempfile.NamedTemporaryFile() as log:
        path = Path(log.name)
        write_log(path, size_bytes, unit)
        with subprocess.Popen([program, "explain", path, "--offline"], stdout=subprocess.PIPE) as process:
            usage = os.wait4(process.pid, 0)[2]
            seconds = usage.ru_utime + usage.ru_stime
            if process.stdout is None or CAUSE.encode() not in process.stdout.read():
                sys.exit("the failure at the end of the log was not found")
        return path.stat().st_size / seconds, usage.ru_maxrss * 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snug", type=Path, default=Path(__file__).parents[1] / "build" / "snug")
    parser.add_argument("--size", type=parse_size, default="1GB")
    options = parser.parse_args()
    print("| log | MB/s | peak MiB |\n|---|---|---|")
    is_met = True
    for name, unit in _LOGS.items():
        speed, peak_bytes = _measure(options.snug, unit, options.size)
        print(f"| {name} | {speed / 1e6:.0f} | {peak_bytes / MIB:.0f} |", flush=True)
        is_met = is_met and speed >= _LEAST_BYTES_PER_SECOND and peak_bytes <= _MOST_BYTES
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
