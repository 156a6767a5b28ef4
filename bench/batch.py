#!/usr/bin/env python3
"""Compares `snug batch` under a small budget and in ample memory. Exit status 1 means a missed target.

The target is set for bench/shapes/llama-3.2-1b.json in bf16. The limit is a real one if a cgroup can be made.
"""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from disk import evict
from measure import processor
from memory_limit import NoCgroupError, memory_limit
from report import table, verdict_table
from sizes import GIB, format_size, parse_size

LEAST_SHARE = 0.8


def write_input(path: Path, prompts: int, prompt_tokens: int, new_tokens: int) -> None:
    """No two prompts share a page, and their lengths vary by half either way."""
    draws = random.Random(0)
    with path.open("w") as file:
        for index in range(prompts):
            length = max(1, round(prompt_tokens * draws.uniform(0.5, 1.5)))
            body = {"prompt": draws.choices(range(256), k=length), "max_tokens": new_tokens}
            body |= {"temperature": 0, "ignore_eos": True, "return_token_ids": True}
            print(json.dumps({"custom_id": str(index), "url": "/v1/completions", "body": body}), file=file)


def run(args: argparse.Namespace, requests: Path, limit_bytes: int | None) -> tuple[Any, dict[str, Any]]:
    """The summary, and each request's tokens."""
    output = requests.with_name(f"{limit_bytes}.jsonl")
    command = [args.snug, "batch", args.model, requests, "--output", output, "--device", "cpu", "--json"]
    with contextlib.ExitStack() as stack:
        if limit_bytes:
            evict(args.model)
            command += ["--ram", f"{limit_bytes}B"]
            with contextlib.suppress(NoCgroupError):
                command = [*stack.enter_context(memory_limit(limit_bytes)).launcher, *command]
        summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    results = map(json.loads, output.read_bytes().splitlines())
    return summary, {one["custom_id"]: one["response"]["body"]["choices"][0]["token_ids"] for one in results}


def row(name: str, summary: Any) -> list[str]:
    seconds, memory = summary["seconds"]["run"], summary["memory"]
    speed = (summary["tokens"]["prompt"] + summary["tokens"]["new"]) / seconds
    counts = [str(summary[key]) for key in ("concurrency", "kv_tokens", "passes", "pauses")]
    sizes = [format_size(memory[key]) for key in ("streamed_bytes_per_pass", "ram_peak_bytes")]
    return [name, f"{seconds:.1f}", f"{speed:.1f}", *counts, *sizes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder from make_checkpoint.py --tokenizer")
    parser.add_argument("--snug", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "snug")
    parser.add_argument("--prompts", type=int, default=256)
    parser.add_argument("--prompt-tokens", type=int, default=48, help="their mean length")
    parser.add_argument("--new-tokens", type=int, default=16)
    parser.add_argument("--ram", type=parse_size, default=GIB)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        requests = Path(folder) / "requests.jsonl"
        write_input(requests, args.prompts, args.prompt_tokens, args.new_tokens)
        ample, expected = run(args, requests, None)
        limited, answers = run(args, requests, args.ram)

    print(f"{args.prompts} prompts of {args.prompt_tokens} + {args.new_tokens} tokens, on {processor()}\n")
    header = ["memory", "seconds", "tokens/s", "at once", "KV tokens", "passes", "pauses", "streamed", "peak"]
    name = format_size(args.ram)
    print(table(header, [row("ample", ample), row(name, limited)]), end="\n\n")
    share = ample["seconds"]["run"] / limited["seconds"]["run"]
    same = sum(answers[key] == tokens for key, tokens in expected.items())
    targets = [
        (
            name,
            f"at least {LEAST_SHARE:.0%} of the speed in ample memory",
            (f"{share:.0%}", share >= LEAST_SHARE),
        ),
        (name, "the same answers", (f"{same} of {args.prompts}", same == args.prompts)),
    ]
    print(verdict_table("memory", targets))
    sys.exit(0 if all(outcome[1] for *_, outcome in targets) else 1)


if __name__ == "__main__":
    main()
