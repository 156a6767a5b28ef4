"""Llama checkpoints of random bf16 weights, written with the standard library alone."""

import json
import math
import random
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_BLOCK_WEIGHTS = 1_000_003  # A prime, so that no two rows nearby are alike.
_ONE = b"\x80\x3f"


def _tensors(config: dict[str, Any]) -> Iterator[tuple[str, list[int]]]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    yield "model.embed_tokens", [config["vocab_size"], width]
    shapes = {
        "input_layernorm": [width],
        "self_attn.q_proj": [width, width],
        "self_attn.k_proj": [keys, width],
        "self_attn.v_proj": [keys, width],
        "self_attn.o_proj": [width, width],
        "post_attention_layernorm": [width],
        "mlp.gate_proj": [inner, width],
        "mlp.up_proj": [inner, width],
        "mlp.down_proj": [width, inner],
    }
    for layer in range(config["num_hidden_layers"]):
        for name, shape in shapes.items():
            yield f"model.layers.{layer}.{name}", shape
    yield "model.norm", [width]
    if not config.get("tie_word_embeddings"):
        yield "lm_head", [config["vocab_size"], width]


def write_llama(config: dict[str, Any], folder: Path) -> None:
    """One block of normal numbers repeats through all the matrices. They pack as trained ones do."""
    generator = random.Random(0)
    block = b"".join(struct.pack("<f", generator.gauss(0, 0.02))[2:] for _ in range(_BLOCK_WEIGHTS))
    header, end = {}, 0
    for name, shape in _tensors(config):
        start, end = end, end + 2 * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    folder.mkdir()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _, shape in _tensors(config):
            source = memoryview(block if len(shape) == 2 else _ONE * shape[0])
            for left in range(2 * math.prod(shape), 0, -len(source)):
                file.write(source[:left])
    (folder / "config.json").write_text(json.dumps(config))
