#!/usr/bin/env python3
"""Times what users call, on small and large inputs, beside the fastest peer or the machine's limit.

Prints one Markdown table, with the largest gap first. The gap is snug's time over the peer's. Each time is
the best of up to three rounds, or more for a quick job. A Python peer is not charged for its imports.
Nothing is downloaded, and the models, 1.6 GB of random weights, are deleted afterwards.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

# The libraries read these as they are imported.
os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    TOKENIZERS_PARALLELISM="false",  # A peer's CPU time is that of the calling thread.
)

import torch

import interface_commands
import interface_inputs
import interface_routes
from interface_fixtures import Fixtures
from interface_timing import Row
from measure import processor
from report import table

_ROWS: dict[str, Callable[[Fixtures], Iterator[Row]]] = {
    "load": interface_commands.loading,
    "plan": interface_commands.planning,
    "explain": interface_commands.explaining,
    "pull": interface_commands.pulling,
    "list": interface_commands.listing,
    "tokenize": interface_inputs.tokenizing,
    "template": interface_inputs.templating,
    "schema": interface_inputs.constraining,
    "image": interface_inputs.preparing_images,
    "routes": interface_routes.routes,
    "embed": interface_routes.pooling,
    "python": interface_routes.package,
}
_HEADER = ("job", "input", "clock", "snug, ms", "against", "its ms", "gap")


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.0f}" if seconds >= 0.1 else f"{seconds * 1000:.3g}"


def _cells(row: Row) -> list[str]:
    times = [_milliseconds(row.seconds), row.peer, _milliseconds(row.peer_seconds)]
    return [row.job, row.size, row.clock, *times, f"{row.gap:.2f}×"]


def _isolate(snug: Path, folder: Path) -> None:
    """Keeps the user's own caches and tokens away from every child process."""
    for name in (
        "HF_HUB_CACHE",
        "HUGGINGFACE_HUB_CACHE",
        "HF_TOKEN",
        "HUGGING_FACE_HUB_TOKEN",
        "HF_TOKEN_PATH",
    ):
        os.environ.pop(name, None)
    os.environ.update(HF_HOME=str(folder / "hf"), SNUG_CACHE=str(folder / "snug"), SNUG_BIN=str(snug))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snug", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "snug")
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=list(_ROWS))
    parser.add_argument(
        "--folder", type=Path, help="for the temporary files; it must be on a disk, not tmpfs"
    )
    args = parser.parse_args()
    torch.set_num_threads(1)

    rows = []
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        fixtures = Fixtures(args.snug.resolve(), Path(folder))
        _isolate(fixtures.snug, fixtures.folder)
        for name in dict.fromkeys(args.rows):
            for row in _ROWS[name](fixtures):
                print("; ".join(_cells(row)), file=sys.stderr)
                rows.append(row)
    rows.sort(key=lambda row: -row.gap)
    print(f"{processor()}, {len(os.sched_getaffinity(0))} cores.\n\n{table(_HEADER, map(_cells, rows))}")


if __name__ == "__main__":
    main()
