#!/usr/bin/env python3
"""Times sparse attention against dense attention of the same shape as the context grows, and prints Markdown.

The model is one layer of DeepSeek-V3.2 with an eighth of its heads and little else, so attention is most of
the work. Exit status 1 means that sparse attention decoded no faster at the longest context.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from transformers import AutoConfig

from make_checkpoint import make_checkpoint
from measure import processor

_VOCABULARY = 256
_NEW_TOKENS = 64
_SHAPE = {
    "vocab_size": _VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 256,
    "q_lora_rank": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "max_position_embeddings": 1 << 20,
}
_MODELS = {"deepseek_v32": {"index_n_heads": 16}, "deepseek_v3": {}}


def _speeds(snug: Path, folder: Path, context: int) -> tuple[float, float]:
    """Prefill and decode."""
    prompt = ",".join(map(str, random.Random(0).choices(range(_VOCABULARY), k=context)))
    options = ["--max-new-tokens", str(_NEW_TOKENS), "--ignore-eos", "--device", "cpu", "--speculate", "off"]
    command = [str(snug), "run", str(folder), "--token-ids", prompt, "--json", *options]
    seconds = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["seconds"]
    return context / seconds["prefill"], (_NEW_TOKENS - 1) / seconds["decode"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snug", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "snug")
    parser.add_argument("--contexts", type=int, nargs="+", default=[2048, 4096, 16384], help="up to 32,000")
    args = parser.parse_args()
    print(f"{processor()}. Tokens a second.\n")
    print("| context | sparse: prefill | decode | dense: prefill | decode |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as top:
        for model_type, own in _MODELS.items():
            make_checkpoint(AutoConfig.for_model(model_type, **_SHAPE, **own), Path(top, model_type))
        for context in sorted(args.contexts):
            sparse, dense = (_speeds(args.snug, Path(top, model_type), context) for model_type in _MODELS)
            print(f"| {context:,} | " + " | ".join(f"{speed:,.0f}" for speed in (*sparse, *dense)) + " |")
    return 0 if sparse[1] > dense[1] else 1


if __name__ == "__main__":
    sys.exit(main())
