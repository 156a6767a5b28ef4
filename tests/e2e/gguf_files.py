"""Writes a model as GGUF with the gguf package, laid out as llama.cpp's converter lays it out.

test_gguf_beside_llama_cpp.py checks that llama.cpp itself agrees about what these files mean.
"""

import json
import math

import gguf
import torch

import tiny_models as tiny
from make_gguf import pair_neighbours, rope_divisors

Type = gguf.GGMLQuantizationType
# Those whose settings GGUF can record, which the scale of Gemma's scores and its pattern of windows are not.
_NAMES = [
    *("llama-gqa", "llama-tied", "llama-wide-heads", "llama-attention-bias", "llama-linear", "llama-llama3"),
    *(
        "llama-yarn",
        "llama-yarn-betas",
        "gpt2",
        "bloom-six-heads",
        "neox",
        "neox-serial",
        "t5-deeper-decoder",
    ),
    *(
        "t5-v1.1",
        "mistral-no-window",
        "qwen2",
        "qwen3",
        "phi3",
        "phi3-longrope",
        "mixtral",
        "qwen3-moe",
        "gpt-oss",
    ),
    *("deepseek", "qwen3.5"),
]
_GEMMA3_ROPES = tiny.EVERY["gemma3"].config["rope_parameters"]
VARIANTS = {name: tiny.EVERY[name] for name in _NAMES} | {
    "gemma2": tiny.gemma2(query_pre_attn_scalar=24, attn_logit_softcapping=1.5, final_logit_softcapping=5.0),
    "gemma3": tiny.gemma3(query_pre_attn_scalar=24, rope_parameters=_GEMMA3_ROPES, num_hidden_layers=6),
    "llama-yarn-multiplier": tiny.rope("yarn", **tiny.YARN, attn_factor=0.8782488562869419),
    "llama-yarn-usual-magnitude": tiny.rope("yarn", **tiny.YARN, attention_factor=1.138629436111989),
    "llama-yarn-mscale": tiny.rope("yarn", **tiny.YARN, mscale=1.0, mscale_all_dim=1.5),
    "t5-ul2": tiny.flan(
        feed_forward_proj="gated-silu", num_layers=32, num_decoder_layers=1, d_kv=256, num_heads=1
    ),
    "gpt-oss-plain-rope": tiny.gpt_oss(rope_parameters={"rope_type": "default", "rope_theta": 200.0}),
    "deepseek-in-blocks": tiny.deepseek(qk_nope_head_dim=32, moe_intermediate_size=32, q_lora_rank=64),
    "qwen3.5-moe": tiny.qwen3_5_moe(linear_value_head_dim=16, moe_intermediate_size=32),
}
ARCHITECTURES = {"gpt_neox": "gptneox", "mistral": "llama", "mixtral": "llama", "gemma3_text": "gemma3"}
ARCHITECTURES |= {"qwen3_moe": "qwen3moe", "gpt_oss": "gpt-oss", "deepseek_v3": "deepseek2"}
ARCHITECTURES |= {"qwen3_5_text": "qwen35", "qwen3_5_moe_text": "qwen35moe"}
# For each key of the file, the attributes of a config that may give it.
KEYS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "decoder_block_count": "num_decoder_layers",
    "decoder_start_token_id": "decoder_start_token_id",
    "feed_forward_length": "intermediate_size d_ff",
    "use_parallel_residual": "use_parallel_residual",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim d_kv",
    "attention.value_length": "head_dim d_kv",
    "attention.layer_norm_epsilon": "layer_norm_eps layer_norm_epsilon",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps layer_norm_epsilon",
    "attention.relative_buckets_count": "relative_attention_num_buckets",
    "attention.sliding_window": "sliding_window",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.kv_lora_rank": "kv_lora_rank",
    "attention.key_length_mla": "qk_head_dim",
    "attention.value_length_mla": "v_head_dim",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "leading_dense_block_count": "first_k_dense_replace",
    "expert_count": "num_local_experts num_experts n_routed_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_shared_count": "n_shared_experts",
    "expert_group_count": "n_group",
    "expert_group_used_count": "topk_group",
    "expert_weights_scale": "routed_scaling_factor",
    "expert_weights_norm": "norm_topk_prob",
    "expert_feed_forward_length": "intermediate_size moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}
YARN_KEYS = {"beta_fast": "beta_fast", "beta_slow": "beta_slow", "attention_factor": "attn_factor"}
YARN_KEYS |= {"attn_factor": "attn_factor"}


def head_width(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def rope_keys(config):
    ropes = getattr(config, "rope_parameters", None)
    if not ropes:
        return {}
    rope = ropes.get("full_attention", ropes)
    keys = {"freq_base": float(rope["rope_theta"])}
    keys["dimension_count"] = int(head_width(config) * rope.get("partial_rotary_factor", 1))
    if "sliding_attention" in ropes:
        keys["freq_base_swa"] = ropes["sliding_attention"]["rope_theta"]
    if rope["rope_type"] in ("linear", "yarn"):
        keys |= {"scaling.type": rope["rope_type"], "scaling.factor": float(rope["factor"])}
    if rope["rope_type"] in ("yarn", "longrope"):
        keys["scaling.original_context_length"] = trained = rope["original_max_position_embeddings"]
        keys |= {f"scaling.yarn_{key}": float(rope[name]) for name, key in YARN_KEYS.items() if name in rope}
    if rope["rope_type"] == "longrope":
        keys["scaling.attn_factor"] = math.sqrt(math.log(config.max_position_embeddings, trained))
    if "mscale_all_dim" in rope:
        keys["scaling.yarn_log_multiplier"] = rope["mscale_all_dim"] * (
            0.1 if config.model_type == "deepseek_v3" else 1
        )
    return {f"rope.{key}": value for key, value in keys.items()}


def model_keys(config):
    keys = {"context_length": 512, "feed_forward_length": 4 * config.hidden_size}
    for key, names in KEYS.items():
        for name in names.split():
            if getattr(config, name, None) is not None:
                keys[key] = getattr(config, name)
    if config.model_type == "deepseek_v3":
        keys |= {
            "expert_gating_func": 2,
            "attention.head_count_kv": 1,
            "attention.value_length": config.kv_lora_rank,
        }
        keys["attention.key_length"] = config.kv_lora_rank + config.qk_rope_head_dim
    if config.model_type.startswith("qwen3_5"):
        keys["ssm.inner_size"] = config.linear_value_head_dim * config.linear_num_value_heads
        keys["full_attention_interval"] = config.layer_types.index("full_attention") + 1
        keys["rope.dimension_sections"] = [2, 1, 1, 0]
    return keys | rope_keys(config)


def tokenizer_keys(folder):
    """Of a folder from synthetic_tokenizer.py, or SmolLM2's."""
    if not (folder / "tokenizer.json").exists():
        return {"tokenizer.ggml.model": "none"}
    content = json.loads((folder / "tokenizer.json").read_text())
    added = {token["content"]: token["id"] for token in content["added_tokens"]}
    ids = content["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    keys = {
        "model": "gpt2",
        "pre": "llama-bpe" if content["model"].get("ignore_merges") else "smollm",
        "tokens": tokens,
        "token_type": [3 if token in added else 1 for token in tokens],
        "merges": [
            merge if isinstance(merge, str) else " ".join(merge) for merge in content["model"]["merges"]
        ],
        **{f"{role}_token_id": ids[settings[f"{role}_token"]] for role in ("bos", "eos")},
    }
    template = folder / "chat_template.jinja"
    template = template.read_text() if template.exists() else settings.get("chat_template", "{{ messages }}")
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | {
        "tokenizer.chat_template": template
    }


def heads_taking_turns(config, name, values):
    """A tensor of a DeltaNet, with the heads of values ordered by their place in each key head's group."""
    if "out_proj" in name:
        return heads_taking_turns(config, "", values.t()).t()
    groups, heads = config.linear_num_key_heads, config.linear_num_value_heads
    start = 2 * groups * config.linear_key_head_dim if "qkv" in name or "conv1d" in name else 0
    turned = values[start:].unflatten(0, (groups, heads // groups, -1)).transpose(0, 1).flatten(0, 2)
    return torch.cat([values[:start], turned])


def experts_apart(config, name, values):
    is_gpt_oss = config.model_type == "gpt_oss"
    name = name.replace("_bias", ".bias") if name.endswith("_bias") else name + ".weight"
    if is_gpt_oss and values.dim() == 3:
        values = values.transpose(1, 2)
    if "gate_up" not in name:
        return {name: values}
    gate, up = (values[:, ::2], values[:, 1::2]) if is_gpt_oss else values.chunk(2, 1)
    return {name.replace("gate_up", "gate"): gate, name.replace("gate_up", "up"): up}


def relaid(config, name, values):
    """The tensors that the converter makes of one, under transformers' names."""
    kind = config.model_type
    if ".experts." in name:
        return experts_apart(config, name, values)
    if "kv_b_proj" in name:
        widths = [config.qk_nope_head_dim, config.v_head_dim]
        keys, rest = values.unflatten(0, (config.num_attention_heads, -1)).split(widths, 1)
        return {name.replace("kv_b", "k_b"): keys.transpose(1, 2), name.replace("kv_b", "v_b"): rest}
    if ARCHITECTURES.get(kind, kind) == "llama" and (".q_proj" in name or ".k_proj" in name):
        values = pair_neighbours(values, head_width(config))
    elif kind == "gpt2" and ".c_" in name:
        values = values.t()
    elif "query_key_value" in name:
        values = values.unflatten(0, (-1, 3, head_width(config))).transpose(0, 1).flatten(0, 2)
    elif "linear_attn" in name and "norm" not in name:
        values = heads_taking_turns(config, name, -values.exp() if "A_log" in name else values.squeeze())
    elif kind.startswith(("gemma", "qwen3_5")) and name.endswith("norm.weight") and "linear_attn" not in name:
        values = values + 1
    elif "shared_expert_gate" in name:
        values = values[0]
    for old, new in {
        "sinks": "sinks.weight",
        "dt_bias": "dt_proj.bias",
        "correction_bias": "correction.bias",
    }.items():
        name = name.replace(old, new)
    return {name: values}


def model_tensors(model, architecture):
    config = model.config
    member = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(
        member, max(config.num_hidden_layers, getattr(config, "num_decoder_layers", 0))
    )
    buffers = [entry for entry in model.named_buffers() if "correction" in entry[0]]
    tensors = {}
    for whole_name, whole in [*model.named_parameters(), *buffers]:
        for name, values in relaid(config, whole_name, whole.detach()).items():
            spellings = (name, name.removeprefix("transformer."), name.replace("lm_head", "embed_out"))
            tensors[next(filter(None, (names.get_name(s, (".weight", ".bias")) for s in spellings)))] = values
    rope = getattr(config, "rope_parameters", {})
    if rope.get("rope_type") == "llama3":
        tensors["rope_freqs.weight"] = rope_divisors(config)
    if rope.get("rope_type") == "longrope":
        tensors |= {
            f"rope_factors_{kind}.weight": torch.tensor(rope[f"{kind}_factor"]) for kind in ("long", "short")
        }
    return tensors


def write(path, keys, tensors, parts=1, encode=lambda name, values: Type.F32):
    """Returns the first file. A tensor may also be a pair of bytes and their type."""
    writer = gguf.GGUFWriter(
        path, keys["general.architecture"], split_max_tensors=-(-len(tensors) // parts) if parts > 1 else 0
    )
    for key, value in keys.items():
        kind = gguf.GGUFValueType.get_type(value)
        if kind == gguf.GGUFValueType.INT32:
            kind = gguf.GGUFValueType.UINT32
        is_wide = isinstance(value, list) and any(type(item) is int and item >= 2**31 for item in value)
        if key != "general.architecture":
            writer.add_key_value(key, value, kind, gguf.GGUFValueType.UINT64 if is_wide else None)
    for name, values in tensors.items():
        if isinstance(values, torch.Tensor):
            kind = encode(name, values)
            values = gguf.quantize(values.contiguous().numpy(), kind), kind
        writer.add_tensor(name, values[0], raw_dtype=values[1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def contents(model, folder):
    """The keys and tensors for a transformers model, and the tokenizer in its folder if there is one."""
    architecture = ARCHITECTURES.get(model.config.model_type, model.config.model_type)
    keys = {f"{architecture}.{key}": value for key, value in model_keys(model.config).items()}
    return {"general.architecture": architecture} | keys | tokenizer_keys(folder), model_tensors(
        model, architecture
    )
