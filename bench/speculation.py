#!/usr/bin/env python3
"""Measures speculation on real models against `--speculate off`, and prints Markdown.

Exit status 1 means a missed target, a changed answer or a broken budget. The models take 5 GB to download.
The cases whose names start with `gpu` need snug's own CUDA kernels, and run only if they are named.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from huggingface_hub import snapshot_download

from disk import evict
from measure import processor
from report import Outcome, verdict_table
from sizes import MIB

_NEW_TOKENS = 256
_LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FILES = [
    "model.safetensors",
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
]
_REQUESTS = (
    "Write a long story about a lighthouse keeper who finds a letter.",
    "Explain in detail how vaccines train the immune system.",
    "Write a Python class for a bank account, with deposits, transfers and unit tests.",
)
_OPENINGS = (
    "The history of the city begins",
    "Scientists announced on Tuesday that",
    "She opened the door, and",
)


@dataclass(frozen=True)
class Case:
    model: str
    prompts: tuple[str, ...]
    temperature: float
    target: float | None
    ram_bytes: int | None = None
    weight_share: float | None = None  # Of the checkpoint, as room above the smallest budget.
    draft: str | None = None
    vram_share: float | None = None  # Of the checkpoint, as room above what is no weight. Empty for the CPU.


_CASES = {
    "greedy": Case(_LARGE, _REQUESTS, 0, 3, weight_share=0.4),
    "sampled": Case(_LARGE, _REQUESTS, 1, 2.5, weight_share=0.4),
    "gpt2": Case("openai-community/gpt2", _OPENINGS, 1, 5, ram_bytes=210 * MIB),
    # Sampled prose seldom repeats itself, and in memory every guess has a price.
    "worst": Case(_SMALL, _REQUESTS[:2] * 4, 1, 0.95),
    "draft": Case(_LARGE, _REQUESTS[1:2], 0, None, weight_share=0.2, draft=_SMALL),
}
_CPU_CASES = list(_CASES)
_CASES |= {
    "gpu-ample": Case(_LARGE, _REQUESTS, 0.7, 0.95, vram_share=2),
    "gpu-half": Case(_LARGE, _REQUESTS, 0.7, 3, vram_share=0.53),
    "gpu-third": Case(_LARGE, _REQUESTS, 0.7, 3, vram_share=0.35),
    "gpu-draft": Case(_LARGE, _REQUESTS, 0, None, draft=_SMALL, vram_share=2),
}


@functools.cache
def folder_of(model: str) -> Path:
    return Path(snapshot_download(model, allow_patterns=_FILES))


def run(snug: Path, case: Case, index: int, *options: object, tokens: int = _NEW_TOKENS) -> Any:
    folder = folder_of(case.model)
    evict(folder)
    command = [
        snug,
        "run",
        folder,
        case.prompts[index],
        "--device",
        "gpu" if case.vram_share else "cpu",
        "--json",
        "--ignore-eos",
        *options,
    ]
    command += ["--max-new-tokens", tokens, "--temperature", case.temperature, "--seed", index]
    variables = os.environ | ({"SNUG_BACKEND": "cuda"} if case.vram_share else {})
    done = subprocess.run(list(map(str, command)), capture_output=True, check=False, env=variables)
    return json.loads(done.stdout)


def budget_options(snug: Path, case: Case, index: int) -> tuple[object, ...]:
    weight_bytes = (folder_of(case.model) / "model.safetensors").stat().st_size
    if case.vram_share:
        gpu = run(snug, case, index, "--speculate", "off")["memory"]["gpus"][0]
        return "--vram", gpu["planned_bytes"] - gpu["weights_bytes"] + int(case.vram_share * weight_bytes)
    if case.weight_share is None:
        return ("--ram", case.ram_bytes) if case.ram_bytes else ()
    floor_bytes = run(snug, case, index, "--ram", "1MiB", "--speculate", "off")["error"]["min_ram_bytes"]
    return "--ram", floor_bytes + int(case.weight_share * weight_bytes)


def speed(result: Any) -> float:
    seconds: float = result["seconds"]["decode"]
    return (len(result["tokens"]) - 1) / seconds


def measure(snug: Path, name: str, plain_tokens: int) -> tuple[str, str, Outcome]:
    case = _CASES[name]
    draft = ("--draft", folder_of(case.draft)) if case.draft else ()
    pairs = []
    for index in range(len(case.prompts)):
        budget = budget_options(snug, case, index)
        plain = run(snug, case, index, *budget, "--speculate", "off", tokens=plain_tokens)
        guessed = run(snug, case, index, *budget, *draft)
        if any(plain[key] != guessed[key][:plain_tokens] for key in ("tokens", "logprobs")):
            raise SystemExit(f"{name}: speculation changed the answer to '{case.prompts[index]}'")
        memory = guessed["memory"]
        overruns_vram = any(gpu["peak_bytes"] > gpu["budget_bytes"] for gpu in memory["gpus"])
        if overruns_vram or memory["ram_peak_bytes"] > memory["ram_budget_bytes"]:
            raise SystemExit(f"{name}: speculation broke the budget")
        loads = f"loading {plain['seconds']['load']:.1f} and {guessed['seconds']['load']:.1f} s"
        speeds = f"{speed(plain):.2f} and {speed(guessed):.2f} tokens/s"
        print(f"{name}: {speeds}, {loads}; {guessed['speculation']}", file=sys.stderr)
        pairs.append((plain, guessed))
    ratios = [speed(guessed) / speed(plain) for plain, guessed in pairs]
    passes = sum(_NEW_TOKENS - 1 - guessed["speculation"]["accepted_tokens"] for _, guessed in pairs)
    figures = (
        f"{median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f}): "
        f"{median(speed(guessed) for _, guessed in pairs):.1f} tokens/s against "
        f"{median(speed(plain) for plain, _ in pairs):.1f}, "
        f"{len(pairs) * (_NEW_TOKENS - 1) / passes:.1f} a pass"
    )
    is_met = case.target is None or median(ratios) >= case.target
    return f"{name}: {case.model}", f"{case.target}×" if case.target else "none", (figures, is_met)


def acceptance_table(model: str, new_tokens: int) -> str:
    import acceptance  # Here, since nothing else needs torch.

    greedy, sampled = (acceptance.measure(folder_of(model), _REQUESTS, new_tokens, heat) for heat in (0, 0.7))
    rows = [f"| {name} | {greedy[name]:.1%} | {sampled[name]:.1%} |" for name in greedy]
    return "\n".join([f"| draft of {model} | greedy | temperature 0.7 |", "|---|---|---|", *rows])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snug", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "snug")
    parser.add_argument("--cases", nargs="+", choices=list(_CASES), default=_CPU_CASES)
    parser.add_argument(
        "--plain-tokens", type=int, default=_NEW_TOKENS, help="cuts the slow runs without guesses short"
    )
    parser.add_argument(
        "--acceptance",
        nargs="?",
        const=_LARGE,
        metavar="MODEL",
        help="instead, finds with transformers how often a GPU's drafts of a chat model are right",
    )
    args = parser.parse_args()

    if args.acceptance:
        print(acceptance_table(args.acceptance, args.plain_tokens))
        return 0
    targets = [measure(args.snug, name, args.plain_tokens) for name in args.cases]
    print(f"{processor()}. Medians over the prompts.\n\n{verdict_table('case', targets)}")
    return int(any(outcome and not outcome[1] for _, _, outcome in targets))


if __name__ == "__main__":
    sys.exit(main())
