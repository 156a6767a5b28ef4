"""For scripts/bundle: writes tiny models into a folder, each with transformers' greedy answer beside it."""

import json
import sys
from pathlib import Path

from reference import TOLERANCES, Reference
from tiny_models import VARIANTS, prompt, save

CASES = [
    ("llama-gqa", "bf16"),
    ("gemma2", "f16"),
    ("gpt2", "f32"),
    ("qwen3", "bf16"),
    ("bloom-wide-heads", "f16"),
    ("t5-v1.1-overflowing", "f32"),
]
PROMPT = prompt(140)
NEW_TOKENS = 6


def write(folder, variant, dtype):
    folder.mkdir(parents=True)
    save(VARIANTS[variant], folder, dtype)
    reference = Reference(folder)
    tokens, rows = [], []
    while len(tokens) < NEW_TOKENS:
        row = reference.logits(PROMPT, [*tokens, 0])[-1].log_softmax(-1)
        tokens.append(row.argmax().item())
        rows.append(row.tolist())
    answer = {"prompt": PROMPT, "tokens": tokens, "rows": rows, "tolerance": TOLERANCES[dtype]}
    (folder / "answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    for name, kind in CASES:
        write(Path(sys.argv[1]) / f"{name}-{kind}", name, kind)
