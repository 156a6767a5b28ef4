#!/usr/bin/env python3
"""Measures what a JSON Schema costs `snug serve` in decode speed, and prints Markdown.

Exit status 1 means a missed target. The target is set for bench/shapes/llama-3.2-1b.json in bf16.
"""

import argparse
import sys
from pathlib import Path
from statistics import median

from measure import NO_SPECULATION, processor
from report import Outcome, verdict_table
from serve import decode_speed
from serve_load import RECORDS
from serving import Server, serve

_MOST_COST = 0.1
# Neither can end early. Random weights would stay for ever in a string of any length, which costs nothing.
SCHEMAS = {
    "records": RECORDS,
    # The worst case: nearly every token is allowed, and the count makes each step's mask a new one.
    "a counted string": {"type": "string", "minLength": 10_000},
}


def measure(server: Server, clients: int, repeats: int) -> list[tuple[str, str, Outcome]]:
    # Greedy, so that the sampler saves no time on the tokens that are ruled out.
    speeds: dict[str, list[float]] = {name: [] for name in ["free", *SCHEMAS]}
    for _ in range(repeats):
        for name, runs in speeds.items():
            options = {"response_format": {"type": "json", "value": SCHEMAS[name]}} if name in SCHEMAS else {}
            runs.append(decode_speed(server, clients, options))
    free = speeds.pop("free")
    targets: list[tuple[str, str, Outcome]] = []
    for name, runs in speeds.items():
        cost = 1 - median(a / b for a, b in zip(runs, free, strict=True))
        figures = f"{cost:.1%} ({median(runs):.2f} against {median(free):.2f} tokens/s)"
        targets.append(
            (f"{name}, {clients} at once", f"at most {_MOST_COST:.0%} slower", (figures, cost <= _MOST_COST))
        )
    return targets


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder from make_checkpoint.py --tokenizer")
    parser.add_argument("--snug", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "snug")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    with serve(
        [args.snug, "serve", args.model, "--context", 1024, "--device", "cpu", *NO_SPECULATION]
    ) as server:
        targets = [target for clients in args.clients for target in measure(server, clients, args.repeats)]
    print(f"{args.model.name}; {processor()}. Medians of {args.repeats}.\n\n{verdict_table('case', targets)}")
    return int(any(outcome and not outcome[1] for _, _, outcome in targets))


if __name__ == "__main__":
    sys.exit(main())
