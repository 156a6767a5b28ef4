"""DeepSeek-V3's tensors as its makers store them, in FP8, written without numbers."""

import itertools
import json
import math
import os
import struct
from pathlib import Path

_BYTES = {"F8_E4M3": 1, "BF16": 2, "F32": 4}


def _linear(name, outputs, inputs):
    return {
        f"{name}.weight": ("F8_E4M3", [outputs, inputs]),
        f"{name}.weight_scale_inv": ("F32", [math.ceil(outputs / 128), math.ceil(inputs / 128)]),
    }


def _feed_forward(name, hidden, width):
    return (
        _linear(f"{name}.gate_proj", width, hidden)
        | _linear(f"{name}.up_proj", width, hidden)
        | _linear(f"{name}.down_proj", hidden, width)
    )


def _layer(config, index):
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    query, latent = config["q_lora_rank"], config["kv_lora_rank"]
    plain, turned, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    tensors = {
        "input_layernorm.weight": ("BF16", [hidden]),
        "post_attention_layernorm.weight": ("BF16", [hidden]),
        "self_attn.q_a_layernorm.weight": ("BF16", [query]),
        "self_attn.kv_a_layernorm.weight": ("BF16", [latent]),
        **_linear("self_attn.q_a_proj", query, hidden),
        **_linear("self_attn.q_b_proj", heads * (plain + turned), query),
        **_linear("self_attn.kv_a_proj_with_mqa", latent + turned, hidden),
        **_linear("self_attn.kv_b_proj", heads * (plain + value), latent),
        **_linear("self_attn.o_proj", hidden, heads * value),
    }
    if index < config["first_k_dense_replace"]:
        tensors |= _feed_forward("mlp", hidden, config["intermediate_size"])
    else:
        experts, width = config["n_routed_experts"], config["moe_intermediate_size"]
        tensors["mlp.gate.weight"] = ("BF16", [experts, hidden])
        tensors["mlp.gate.e_score_correction_bias"] = ("F32", [experts])
        tensors |= _feed_forward("mlp.shared_experts", hidden, width * config["n_shared_experts"])
        for expert in range(experts):
            tensors |= _feed_forward(f"mlp.experts.{expert}", hidden, width)
    return {f"model.layers.{index}.{name}": tensor for name, tensor in tensors.items()}


def write_sparse(config: dict, folder: Path) -> int:
    """A file for each layer. They read as zeros and take no room. Returns the weights' size."""
    table = ("BF16", [config["vocab_size"], config["hidden_size"]])
    shards = [_layer(config, index) for index in range(config["num_hidden_layers"])]
    shards[0]["model.embed_tokens.weight"] = table
    shards[-1] |= {"model.norm.weight": ("BF16", [config["hidden_size"]]), "lm_head.weight": table}
    files, total_bytes = {}, 0
    for number, tensors in enumerate(shards, 1):
        path = folder / f"model-{number}-of-{len(shards)}.safetensors"
        names = sorted(tensors)
        sizes = [_BYTES[tensors[name][0]] * math.prod(tensors[name][1]) for name in names]
        ranges = itertools.pairwise([0, *itertools.accumulate(sizes)])
        entries = {
            name: {"dtype": tensors[name][0], "shape": tensors[name][1], "data_offsets": offsets}
            for name, offsets in zip(names, ranges, strict=True)
        }
        header = json.dumps(entries).encode()
        path.write_bytes(struct.pack("<Q", len(header)) + header)
        os.truncate(path, 8 + len(header) + sum(sizes))
        files |= dict.fromkeys(names, path.name)
        total_bytes += sum(sizes)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}, indent=2))
    (folder / "config.json").write_text(json.dumps(config))
    return total_bytes
