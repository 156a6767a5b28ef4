"""Tiny DeepSeek-V4 and GLM-5.3 models, in each form that they come in."""

import json
import re

import gguf
import safetensors.torch
import torch

import gguf_files
import tiny_models as tiny

_ROUTED = {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "swiglu_limit": 0.8}
# With few heads, many keys would score exactly 0, and torch breaks ties in no fixed order.
_INDEXER = {"index_n_heads": 24, "index_head_dim": 16, "q_lora_rank": 32}
_SIZES = _ROUTED | _INDEXER | {"max_position_embeddings": 512, "num_hidden_layers": 3}
deepseek_v4 = tiny._decoder(
    "deepseek_v4",
    **_SIZES,
    intermediate_size=32,
    num_key_value_heads=1,
    head_dim=32,
    qk_rope_head_dim=8,
    o_groups=2,
    o_lora_rank=16,
    sliding_window=12,
    index_topk=5,
    num_hash_layers=1,
    compress_ratios=[0, 128, 4, 0],
    rope_theta=50.0,
    compress_rope_theta=200.0,
    rope_scaling={"type": "yarn", **tiny.YARN},
)
glm5_next_text = tiny._decoder(
    "glm5_next_text",
    **_SIZES,
    num_key_value_heads=4,
    layer_types=["linear_attention", "indexed_attention", "indexed_attention"],
    mlp_layer_types=["dense", "sparse", "sparse"],
    indexer_types=["full", "full", "shared"],
    kv_lora_rank=32,
    qk_nope_head_dim=16,
    v_head_dim=24,
    linear_num_heads=4,
    linear_head_dim=24,
    linear_lower_bound=-0.5,
    index_topk=24,
    index_kpool=4,
    rms_norm_eps=0.01,
)


def glm5_next(**settings):
    vision = {"depth": 1, "num_heads": 2, "out_hidden_size": 64, "projection_intermediate_size": 16}
    return tiny.with_vision("glm5_next", glm5_next_text(**settings), tiny._VISION | vision)


def with_random_tables(tensors):
    """transformers starts them as zeros. Some rows name an expert twice."""
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randint(8, values.shape, generator=generator) if name.endswith("tid2eid") else values
        for name, values in tensors.items()
    }


def as_published(tensors):
    """save_pretrained() restores most of DeepSeek's names, but not these."""
    renamed = {"model.": "", "embed_tokens": "embed", "lm_head": "head", "hc_head.hc_": "hc_head_"}
    renamed |= {"attn.norm.": "attn.kv_norm."}
    published = {"mtp.0.e_proj.weight": torch.ones(64, 64)}
    for name, values in with_random_tables(tensors).items():
        for old, new in renamed.items():
            name = name.replace(old, new)
        published[name] = values
    return published


def _in_mxfp4(values):
    """The bytes, with neighbours in each; the exponents; and what they stand for."""
    blocks = gguf.quantize(values.numpy(), gguf_files.Type.MXFP4)
    plain = torch.from_numpy(gguf.dequantize(blocks, gguf_files.Type.MXFP4))
    blocks = torch.from_numpy(blocks).unflatten(-1, (-1, 17))
    codes = torch.cat([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], -1).flatten(-2)
    return (codes[..., ::2] | codes[..., 1::2] << 4).view(torch.int8), blocks[..., 0].contiguous(), plain


def _in_fp8(values, side):
    blocks = values.unflatten(1, (-1, side)).unflatten(0, (-1, side))
    exponents = (blocks.abs().amax((1, 3), keepdim=True) / 448).log2().ceil()
    codes = (blocks / exponents.exp2()).to(torch.float8_e4m3fn)
    plain = (codes.float() * exponents.exp2()).reshape(values.shape)
    return codes.reshape(values.shape), (exponents[:, 0, :, 0] + 127).to(torch.uint8), plain


def quantise(folder, plain_folder, scale_name, side=32):
    """As DeepSeek does: experts in MXFP4 and most other matrices in FP8, with powers of two for scales."""
    packed, plain = {}, {}
    for name, values in safetensors.torch.load((folder / "model.safetensors").read_bytes()).items():
        packed[name] = plain[name] = values
        if ".experts." in name:
            packed[name], exponents, plain[name] = _in_mxfp4(values)
        elif re.search(r"(attn\.(w\w+|\w+_proj)|indexer\.wq_b|shared_experts\.\w+)\.weight", name):
            packed[name], exponents, plain[name] = _in_fp8(values, side)
        else:
            continue
        scales = name.removesuffix("weight") + scale_name if name.endswith("weight") else name + "_scale_inv"
        packed[scales] = exponents.view(torch.float8_e8m0fnu)
    tiny.edit_tensors(folder, lambda _: packed)
    tiny.edit_tensors(plain_folder, lambda _: plain)
    settings = {"quant_method": "fp8", "fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": [side, side]}
    tiny.edit_json(folder / "config.json", quantization_config=settings, expert_dtype="fp4")


# What llama.cpp's converter calls a block's tensors, by the end of transformers' names.
_GGUF_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    **{
        f"{part}_hc.{kind}": f"hc_{part}_{kind}"
        for part in ("attn", "ffn")
        for kind in ("fn", "base", "scale")
    },
    **{f"mlp.{kind}_proj": f"ffn_{kind}" for kind in ("gate", "up", "down")},
    **{f"mlp.experts.{kind}_proj": f"ffn_{kind}_exps" for kind in ("gate", "up", "down")},
    **{f"mlp.shared_experts.{kind}_proj": f"ffn_{kind}_shexp" for kind in ("gate", "up", "down")},
    "mlp.gate": "ffn_gate_inp",
    "mlp.gate.e_score_correction.bias": "exp_probs_b.bias",
    "mlp.gate.tid2eid": "ffn_gate_tid2eid",
    **{f"{kind}_proj": f"attn_{kind}" for kind in ("q", "k", "v", "q_a", "q_b", "kv", "k_b", "v_b")},
    **{f"o{kind}_proj": f"attn_output{kind}" for kind in ("", "_a", "_b")},
    **dict.fromkeys(("q_a_norm", "q_a_layernorm"), "attn_q_a_norm"),
    **dict.fromkeys(("kv_norm", "kv_a_layernorm"), "attn_kv_a_norm"),
    "kv_a_proj_with_mqa": "attn_kv_a_mqa",
    "sinks": "attn_sinks",
    **{
        f"{part}.{ours}": f"{owner}_compressor_{theirs}"
        for part, owner in (("compressor", "attn"), ("compressor.indexer", "indexer"))
        for ours, theirs in {
            "kv_proj": "kv",
            "gate_proj": "gate",
            "position_bias": "ape",
            "kv_norm": "norm",
        }.items()
    },
    **dict.fromkeys(("compressor.indexer.q_b_proj", "indexer.wq_b"), "indexer.attn_q_b"),
    **dict.fromkeys(("compressor.indexer.scorer.weights_proj", "indexer.weights_proj"), "indexer.proj"),
    "indexer.wk": "indexer.attn_k",
    "indexer.k_norm": "indexer.k_norm",
    "indexer.k_norm.bias": "indexer.k_norm.bias",
    **{f"indexer.index_kpool_compress_{kind}": f"indexer_compressor_{kind}" for kind in ("gate", "ape")},
    **{f"forget_gate.f_{kind}_proj": f"ssm_f_{kind}" for kind in "ab"},
    **{f"g_{kind}_proj": f"ssm_g_{kind}" for kind in "ab"},
    "forget_gate.dt_proj.bias": "ssm_dt.bias",
    "b_proj": "ssm_beta",
    "o_norm": "ssm_norm",
}
_GGUF_OUTER_NAMES = {"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output"}
_GGUF_OUTER_NAMES |= {f"hc_head.hc_{kind}": f"output_hc_{kind}" for kind in ("fn", "base", "scale")}


def _gguf_tensors(config, state):
    for whole_name, whole in state.items():
        for name, values in gguf_files.relaid(config, whole_name, whole).items():
            name = re.sub(r"^model\.(language_model\.)?|self_attn\.|\.weight$", "", name)
            if name in _GGUF_OUTER_NAMES:
                yield f"{_GGUF_OUTER_NAMES[name]}.weight", values
            if not name.startswith("layers."):
                continue
            _, block, name = name.split(".", 2)
            if name == "conv1d":
                for kind, part in zip("qkv", values.chunk(3), strict=True):
                    yield f"blk.{block}.ssm_conv1d_{kind}.weight", part[None]
            elif name.endswith("A_log"):
                yield f"blk.{block}.ssm_a", -values.exp()
            else:
                theirs = _GGUF_NAMES[name] + ("" if name.endswith(".bias") else ".weight")
                is_table = name.endswith("tid2eid")
                yield f"blk.{block}.{theirs}", (values.int().numpy(), None) if is_table else values


def gguf_contents(model, folder):
    config = model.config.get_text_config()
    keys = {
        key: getattr(config, name)
        for key, names in gguf_files.KEYS.items()
        for name in names.split()
        if getattr(config, name, None) and not key.startswith("ssm")
    }
    keys |= {
        "attention.indexer.head_count": config.index_n_heads,
        "attention.indexer.key_length": config.index_head_dim,
        "attention.indexer.top_k": config.index_topk,
        "hyper_connection.count": config.hc_mult,
        "hyper_connection.sinkhorn_iterations": config.hc_sinkhorn_iters,
        "hyper_connection.epsilon": config.hc_eps,
        "rope.dimension_count": config.qk_rope_head_dim,
        **dict.fromkeys(("swiglu_clamp_exp", "swiglu_clamp_shexp"), [config.swiglu_limit] * 3),
    }
    if config.model_type == "deepseek_v4":
        architecture = "deepseek4"
        keys |= {
            "attention.output_group_count": config.o_groups,
            "attention.output_lora_rank": config.o_lora_rank,
            "attention.compress_ratios": json.loads((folder / "config.json").read_text())["compress_ratios"],
            "attention.compress_rope_freq_base": config.compress_rope_theta,
            "hash_layer_count": config.mlp_layer_types.count("hash_moe"),
            "expert_gating_func": 4,
            "nextn_predict_layers": 1,  # As early files have it, without those layers.
            "rope.freq_base": config.rope_theta,
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": tiny.YARN["factor"],
            "rope.scaling.original_context_length": tiny.YARN["original_max_position_embeddings"],
        }
    else:
        architecture = "glm5-next"
        keys |= {
            "attention.head_count_kv": [int(kind != "linear_attention") for kind in config.layer_types],
            **dict.fromkeys(("attention.key_length", "attention.value_length"), config.kv_lora_rank),
            "attention.layer_norm_epsilon": 1e-6,
            "attention.indexer.kpool": config.index_kpool,
            "attention.indexer.kpool_select_tail": config.index_kpool_always_select_tail,
            "attention.indexer.types": [kind == "full" for kind in config.indexer_types],
            "leading_dense_block_count": config.mlp_layer_types.count("dense"),
            "ssm.conv_kernel": config.linear_conv_kernel_dim,
            "kda.head_dim": config.linear_head_dim,
            "kda.gate_lower_bound": config.linear_lower_bound,
        }
    general = {"general.architecture": architecture, "tokenizer.ggml.model": "none"}
    keys = general | {f"{architecture}.{key}": value for key, value in keys.items()}
    return keys, dict(_gguf_tensors(config, model.state_dict()))
