#!/usr/bin/env python3
"""Measures what an unmerged LoRA adapter on all linear layers costs on the CPU, and prints Markdown.

The adapter is in f32, as PEFT saves it. The base has random weights, in bf16 and rounded to 4 bits.
Exit status 1 means that decoding lost more than a tenth of its speed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import safetensors.torch
import torch
import transformers

from make_checkpoint import make_checkpoint
from measure import NO_SPECULATION, processor
from random_weights import skeleton

MOST_LOSS = 0.1
BASES = {"bf16": (), "int4": ("--quantize", "int4")}
PROMPT_TOKENS = 128
NEW_TOKENS = 33


def _arguments() -> argparse.Namespace:
    here = Path(__file__).resolve().parent
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--snug", type=Path, default=os.environ.get("SNUG_BIN", here.parent / "build" / "snug")
    )
    parser.add_argument("--config", type=Path, default=here / "shapes" / "llama-3.2-1b.json")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if not args.snug.exists():
        parser.error(f"{args.snug} does not exist; scripts/build makes it")
    if min(args.rank, args.repeats) < 1:
        parser.error("--rank and --repeats must be at least 1")
    return args


def _write_adapter(config: Any, rank: int, folder: Path) -> None:
    tensors = {
        f"base_model.model.{name}.lora_{side}.weight": 0.01 * torch.randn(shape)
        for name, module in skeleton(config).named_modules()
        if isinstance(module, torch.nn.Linear) and name != "lm_head"
        for side, shape in (("A", (rank, module.in_features)), ("B", (module.out_features, rank)))
    }
    folder.mkdir()
    safetensors.torch.save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(
        json.dumps({"peft_type": "LORA", "r": rank, "lora_alpha": rank})
    )


def _speeds(snug: Path, *options: object) -> tuple[float, float]:
    """Prefill and decode, in tokens a second."""
    prompt = ",".join(map(str, range(PROMPT_TOKENS)))
    request = ("--token-ids", prompt, "--max-new-tokens", NEW_TOKENS, "--temperature", 0, "--ignore-eos")
    command = [snug, "run", *options, *request, *NO_SPECULATION, "--device", "cpu", "--json", "--quiet"]
    result = json.loads(subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout)
    return PROMPT_TOKENS / result["seconds"]["prefill"], (NEW_TOKENS - 1) / result["seconds"]["decode"]


def main() -> int:
    args = _arguments()
    config = transformers.AutoConfig.from_pretrained(args.config)
    print(
        f"{args.config.stem}, rank {args.rank}, on {processor()}."
        f" Tokens a second, medians of {args.repeats}.\n"
    )
    print("| base | prefill | with the adapter | decode | with the adapter | loss in decoding |")
    print("|---" * 6 + "|")
    missed = False
    with tempfile.TemporaryDirectory() as top:
        base, adapter = Path(top) / "base", Path(top) / "adapter"
        base.mkdir()
        make_checkpoint(config, base)
        _write_adapter(config, args.rank, adapter)
        for name, options in BASES.items():
            # In turns, so that a change in the machine's load falls on both.
            runs = [
                [_speeds(args.snug, base, *options, *lora) for lora in ((), ("--lora", adapter))]
                for _ in range(args.repeats)
            ]
            speeds = [median(run[side][phase] for run in runs) for phase in (0, 1) for side in (0, 1)]
            loss = 1 - speeds[3] / speeds[2]
            missed |= loss > MOST_LOSS
            figures = " | ".join(f"{speed:.3g}" for speed in speeds)
            print(f"| {name} | {figures} | {loss:.1%}{': **missed**' * (loss > MOST_LOSS)} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
