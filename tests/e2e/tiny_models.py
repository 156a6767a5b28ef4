"""Tiny seeded random checkpoints, saved by transformers. To cover a new variant, add a line to VARIANTS.

transformers' own initialisation (small weights, unit norms, zero biases) gives a nearly uniform output that
hides most mistakes. Here every weight matters; test_tiny_models.py checks that it does.
"""

import copy
import json
import random
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors.torch
import torch
import transformers

import disk_cache
import packing
import random_weights
from packing import Packing, dequantised
from random_weights import DTYPES, model_class

transformers.logging.disable_progress_bar()

VOCAB_SIZE = 301
CONTEXT_TOKENS = 256
LOGIT_DEVIATION = 2.0
# All the code that defines or saves a variant of EVERY.
_SOURCES = [disk_cache.file_digest(path) for path in (__file__, packing.__file__, random_weights.__file__)]


@dataclass(frozen=True)
class Variant:
    config: dict
    # Write `config` as given, as older releases did, in place of transformers' present spelling of it.
    verbatim: bool = False
    # Rewrites the saved tensors (name to tensor) as some other writer would have left them.
    retouch: Callable[[dict], dict] | None = None
    packing: Packing | None = None
    # Name and fuse the tensors as transformers holds them, not as they were first published.
    as_held: bool = False


def _family(**defaults):
    def variant(*, verbatim=False, retouch=None, as_held=False, **settings):
        common = {"vocab_size": VOCAB_SIZE, "bos_token_id": 1, "eos_token_id": 2}
        return Variant({**common, **defaults, **settings}, verbatim, retouch, as_held=as_held)

    return variant


llama = _family(
    model_type="llama",
    hidden_size=64,
    intermediate_size=160,
    num_hidden_layers=2,
    num_attention_heads=4,
    max_position_embeddings=CONTEXT_TOKENS,
)
gpt2 = _family(model_type="gpt2", n_embd=64, n_layer=3, n_head=4, n_positions=CONTEXT_TOKENS)
bloom = _family(model_type="bloom", n_layer=2, n_head=4)
neox = _family(
    model_type="gpt_neox",
    hidden_size=64,
    intermediate_size=160,
    num_hidden_layers=2,
    num_attention_heads=4,
    max_position_embeddings=CONTEXT_TOKENS,
)
t5 = _family(
    model_type="t5", d_model=64, d_kv=16, d_ff=160, num_layers=2, num_heads=4, decoder_start_token_id=0
)


def _decoder(model_type, **settings):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    usual = {"num_key_value_heads": 2, "max_position_embeddings": CONTEXT_TOKENS, "pad_token_id": 0}
    return _family(model_type=model_type, **sizes | usual | settings)


_EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 40}
_DELTA_NET = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "num_hidden_layers": 3,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
}
_LATENTS = {"kv_lora_rank": 32, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 24}
mistral = _decoder("mistral", sliding_window=24)
qwen2 = _decoder("qwen2")
qwen3 = _decoder("qwen3", head_dim=24)
phi3 = _decoder("phi3")
gemma2 = _decoder("gemma2", head_dim=24, query_pre_attn_scalar=40, sliding_window=24)
gemma3 = _decoder(
    "gemma3_text", head_dim=24, query_pre_attn_scalar=40, sliding_window=24, num_hidden_layers=3
)
mixtral = _decoder("mixtral", num_local_experts=4)
qwen3_moe = _decoder("qwen3_moe", num_experts=8, **_EXPERTS)
gpt_oss = _decoder("gpt_oss", head_dim=16, sliding_window=24, num_local_experts=6, num_experts_per_tok=2)
deepseek = _decoder(
    "deepseek_v3",
    **_EXPERTS | _LATENTS | {"n_routed_experts": 12, "n_group": 4, "topk_group": 2},
    num_key_value_heads=4,
    q_lora_rank=48,
    first_k_dense_replace=1,
)
qwen3_5 = _decoder("qwen3_5_text", **_DELTA_NET)
qwen3_5_moe = _decoder(
    "qwen3_5_moe_text", **_DELTA_NET, **_EXPERTS, num_experts=8, shared_expert_intermediate_size=24
)


def with_vision(model_type, text, vision, **settings):
    return Variant(
        {"model_type": model_type, "text_config": text.config, "vision_config": vision, **settings}
    )


def flan(retouch=None, **settings):
    """T5 from version 1.1 on: gated, and with a head of its own, whose input is not scaled."""
    own = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    return t5(retouch=retouch or with_t5_head, **own | settings)


def packed(variant, *args, retouch=None, **options):
    return replace(variant, packing=Packing(*args, **options), retouch=retouch or variant.retouch)


def rope(kind, **options):
    # A low base makes the slow frequencies, which scaling changes, turn within a short prompt.
    return llama(rope_parameters={"rope_type": kind, "rope_theta": 200.0, **options})


def old_rope(**scaling):
    return llama(verbatim=True, rope_theta=200.0, rope_scaling=scaling or None)


def embedding_saved_as_head(tensors):
    return {name.replace("model.embed_tokens", "lm_head"): value for name, value in tensors.items()}


def with_equal_head(tensors):
    return {**tensors, "lm_head.weight": tensors["model.embed_tokens.weight"].clone()}


def with_different_head(tensors):
    return {**tensors, "lm_head.weight": tensors["model.embed_tokens.weight"].flip(0)}


def with_f32_vectors(tensors):
    return {name: value.float() if value.dim() == 1 else value for name, value in tensors.items()}


def with_rope_buffers(tensors):
    return {**tensors, **{f"model.layers.{i}.self_attn.rotary_emb.inv_freq": torch.ones(8) for i in range(2)}}


def without_prefix(tensors):
    return {
        name.removeprefix("transformer.").removeprefix("gpt_neox."): value for name, value in tensors.items()
    }


def with_mask_buffers(tensors):
    mask = torch.ones(1, 1, CONTEXT_TOKENS, CONTEXT_TOKENS).tril()
    masks = {f"transformer.h.{i}.attn.bias": mask.to(kind) for i, kind in enumerate(MASK_TYPES)}
    fills = {f"transformer.h.{i}.attn.masked_bias": torch.tensor(-1e4) for i in range(len(MASK_TYPES))}
    return {**tensors, **masks, **fills}


def with_neox_buffers(tensors):
    mask = torch.ones(1, 1, CONTEXT_TOKENS, CONTEXT_TOKENS, dtype=torch.bool).tril()
    buffers = {"bias": mask, "masked_bias": torch.tensor(-1e4), "rotary_emb.inv_freq": torch.ones(2)}
    return tensors | {f"gpt_neox.layers.1.attention.{name}": value for name, value in buffers.items()}


def with_t5_head(tensors):
    return tensors | {"lm_head.weight": tensors["shared.weight"].flip(0)}


def with_t5_copies(tensors):
    names = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight")
    unused = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
    return tensors | {name: tensors["shared.weight"].clone() for name in names} | {unused: torch.ones(32, 4)}


def with_t5_overflow(tensors):
    """The same function, but with a residual stream and a feed-forward layer beyond f16's range."""
    grown = ("shared.weight", "Attention.o.weight", "wi_1.weight")
    return {
        name: value * 2**15 if name.endswith(grown) else value
        for name, value in with_t5_head(tensors).items()
    }


def without_indices(tensors):
    return {name: value for name, value in tensors.items() if not name.endswith("g_idx")}


def with_zero_biases(tensors):
    scales = {
        name.removesuffix("scales"): value for name, value in tensors.items() if name.endswith("scales")
    }
    return tensors | {layer + "bias": torch.zeros_like(value[0]) for layer, value in scales.items()}


def with_guessers(tensors):
    """DeepSeek-V3 ends with a layer that guesses further tokens."""
    return tensors | {"model.layers.2.eh_proj.weight": torch.ones(64, 128)}


def longrope(pairs, **settings):
    short, long = ([1 + step * pair for pair in range(pairs)] for step in (0.1, 2.0))
    return {"short_factor": short, "long_factor": long, **settings}


MASK_TYPES = (torch.float32, torch.uint8, torch.bool)
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"factor": 4.0, "original_max_position_embeddings": 64}

VARIANTS = {
    "llama": llama(),
    "llama-gqa": llama(num_attention_heads=8, num_key_value_heads=2),
    "llama-mqa": llama(num_key_value_heads=1),
    "llama-wide-heads": llama(head_dim=80, num_key_value_heads=2),
    "llama-narrow-heads": llama(head_dim=6),
    "llama-awkward": llama(
        hidden_size=90, intermediate_size=131, num_attention_heads=9, num_key_value_heads=3
    ),
    "llama-odd": llama(hidden_size=75, intermediate_size=67, num_attention_heads=3, head_dim=22),
    "llama-attention-bias": llama(attention_bias=True, num_key_value_heads=2),
    "llama-mlp-bias": llama(mlp_bias=True),
    "llama-large-epsilon": llama(rms_norm_eps=0.1),
    "llama-gelu": llama(hidden_act="gelu"),
    "llama-tied": llama(tie_word_embeddings=True),
    "llama-tied-saved-as-head": llama(tie_word_embeddings=True, retouch=embedding_saved_as_head),
    "llama-tied-saved-twice": llama(tie_word_embeddings=True, retouch=with_equal_head),
    "llama-tied-but-different": llama(tie_word_embeddings=True, retouch=with_different_head),
    "llama-f32-vectors": llama(attention_bias=True, retouch=with_f32_vectors),
    "llama-saved-buffers": llama(retouch=with_rope_buffers),
    "llama-theta": rope("default"),
    "llama-linear": rope("linear", factor=2.5),
    "llama-llama3": rope("llama3", **LLAMA3),
    "llama-llama3-bands": rope("llama3", **LLAMA3 | {"low_freq_factor": 2.0, "high_freq_factor": 7.0}),
    "llama-yarn": rope("yarn", **YARN),
    "llama-yarn-betas": rope("yarn", **YARN, beta_fast=4.0, beta_slow=2.0),
    "llama-yarn-untruncated": rope("yarn", **YARN, truncate=False),
    "llama-yarn-attention-factor": rope("yarn", **YARN, attention_factor=0.8),
    "llama-yarn-mscale": rope("yarn", **YARN, mscale=0.7, mscale_all_dim=1.5),
    "llama-old-defaults": llama(verbatim=True),
    "llama-old-interleaved": llama(verbatim=True, rope_interleaved=True),
    "llama-old-theta": old_rope(),
    "llama-old-linear": old_rope(type="linear", factor=2.5),
    "llama-old-llama3": old_rope(rope_type="llama3", **LLAMA3),
    "llama-old-yarn": old_rope(type="yarn", **YARN),
    "llama-old-yarn-factor-only": old_rope(type="yarn", factor=4.0),
    "gpt2": gpt2(),
    "gpt2-inner": gpt2(n_inner=100),
    "gpt2-awkward": gpt2(n_embd=75, n_head=5, n_inner=131),
    "gpt2-gelu": gpt2(activation_function="gelu"),
    "gpt2-gelu-tanh": gpt2(activation_function="gelu_pytorch_tanh"),
    "gpt2-relu": gpt2(activation_function="relu"),
    "gpt2-silu": gpt2(activation_function="silu"),
    "gpt2-large-epsilon": gpt2(layer_norm_epsilon=0.1),
    "gpt2-unscaled": gpt2(scale_attn_weights=False, n_head=16),
    "gpt2-scaled-by-layer": gpt2(scale_attn_by_inverse_layer_idx=True),
    "gpt2-untied": gpt2(tie_word_embeddings=False),
    "gpt2-no-prefix": gpt2(retouch=without_prefix),
    "gpt2-saved-buffers": gpt2(retouch=with_mask_buffers),
    "gpt2-old-defaults": gpt2(verbatim=True, n_ctx=CONTEXT_TOKENS),
    "gpt2-cerebras": gpt2(verbatim=True, architectures=None, activation_function="gelu", n_inner=256),
    "bloom": bloom(hidden_size=64),
    "bloom-six-heads": bloom(hidden_size=96, n_head=6),
    "bloom-wide-heads": bloom(hidden_size=192, n_head=3),
    "bloom-awkward": bloom(hidden_size=91, n_head=13),
    "bloom-normed-residual": bloom(hidden_size=64, apply_residual_connection_post_layernorm=True),
    "bloom-large-epsilon": bloom(hidden_size=64, layer_norm_epsilon=0.1),
    "bloom-untied": bloom(hidden_size=64, tie_word_embeddings=False),
    "bloom-old": bloom(
        verbatim=True, retouch=without_prefix, n_embed=96, num_attention_heads=3, n_inner=None
    ),
    "neox": neox(),
    "neox-serial": neox(use_parallel_residual=False),
    "neox-awkward": neox(hidden_size=75, intermediate_size=131, num_attention_heads=3),
    "neox-half-rotary": neox(
        rope_parameters={"rope_type": "default", "rope_theta": 200.0, "partial_rotary_factor": 0.5}
    ),
    "neox-no-attention-bias": neox(attention_bias=False, hidden_act="gelu_fast", layer_norm_eps=0.1),
    "neox-tied": neox(tie_word_embeddings=True),
    "neox-old-defaults": neox(verbatim=True, retouch=with_neox_buffers),
    "neox-old-whole-rotary": neox(verbatim=True, retouch=without_prefix, rotary_pct=1.0, rotary_emb_base=200),
    "neox-old-linear": neox(verbatim=True, rotary_pct=0.4, rope_scaling={"type": "linear", "factor": 2.5}),
    "t5": t5(),
    "t5-awkward": t5(d_model=75, d_kv=22, d_ff=131, num_heads=3, feed_forward_proj="gated-gelu"),
    "t5-deeper-decoder": t5(num_layers=1, num_decoder_layers=3, layer_norm_epsilon=0.1),
    "t5-few-buckets": t5(relative_attention_num_buckets=10, relative_attention_max_distance=20),
    "t5-other-start": t5(decoder_start_token_id=7),
    "t5-old": t5(verbatim=True, retouch=with_t5_copies, n_positions=16),
    "t5-v1.1": flan(),
    "t5-v1.1-old": flan(verbatim=True, num_layers=3, num_decoder_layers=1),
    "t5-v1.1-overflowing": flan(with_t5_overflow),
    "t5-ul2": flan(verbatim=True, feed_forward_proj="gated-silu", dense_act_fn="silu", d_kv=48, num_heads=2),
}

_VISION = {"hidden_size": 16, "intermediate_size": 16}
_SIGLIP = _VISION | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}
_QWEN_VISION = _VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 4}
_GEMMA3_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
_DEEPSEEK_YARN = {"type": "yarn", **YARN, "mscale": 1.0, "mscale_all_dim": 1.0}
VARIANTS |= {
    "mistral": mistral(),
    "mistral-no-window": mistral(verbatim=True, sliding_window=None, head_dim=22),
    "mistral-vision": with_vision("mistral3", mistral(), _SIGLIP | {"model_type": "pixtral"}),
    "qwen2": qwen2(verbatim=True, sliding_window=8, tie_word_embeddings=True),
    "qwen2-window": qwen2(verbatim=True, use_sliding_window=True, sliding_window=24, max_window_layers=1),
    "qwen3": qwen3(),
    "qwen3-awkward": qwen3(hidden_size=75, head_dim=22, num_attention_heads=6, attention_bias=True),
    "phi3": phi3(sliding_window=24),
    "phi3-longrope": phi3(
        verbatim=True,
        original_max_position_embeddings=64,
        partial_rotary_factor=0.75,
        rope_scaling=longrope(6, type="longrope"),
    ),
    "phi3-longrope-defaults": phi3(
        verbatim=True, max_position_embeddings=65536, rope_scaling=longrope(8, type="su")
    ),
    "gemma2": gemma2(attn_logit_softcapping=1.5, final_logit_softcapping=5.0),
    "gemma2-old": gemma2(verbatim=True, hidden_act="gelu", final_logit_softcapping=None),
    "gemma3": gemma3(rope_parameters=_GEMMA3_ROPES, sliding_window_pattern=2),
    "gemma3-old": gemma3(
        verbatim=True,
        sliding_window_pattern=3,
        rope_theta=500.0,
        rope_local_base_freq=50.0,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
    ),
    "gemma3-vision": with_vision("gemma3", gemma3(), _SIGLIP, mm_tokens_per_image=4),
    "mixtral": mixtral(verbatim=True),
    "mixtral-fused": mixtral(as_held=True, sliding_window=24),
    "qwen3-moe": qwen3_moe(norm_topk_prob=True, head_dim=24),
    "qwen3-moe-fused": qwen3_moe(as_held=True, mlp_only_layers=[0], moe_intermediate_size=27),
    "gpt-oss": gpt_oss(),
    "gpt-oss-awkward": gpt_oss(verbatim=True, hidden_size=75, intermediate_size=37, head_dim=22),
    "deepseek": deepseek(verbatim=True, retouch=with_guessers, rope_scaling=_DEEPSEEK_YARN),
    "deepseek-null-flags": deepseek(verbatim=True, rope_interleave=None, norm_topk_prob=None),
    "deepseek-awkward": deepseek(
        as_held=True,
        q_lora_rank=None,
        rope_interleave=False,
        norm_topk_prob=False,
        n_shared_experts=2,
        kv_lora_rank=275,
        qk_nope_head_dim=70,
        v_head_dim=9,
        attention_bias=True,
    ),
    "qwen3.5": qwen3_5(),
    "qwen3.5-awkward": qwen3_5(linear_key_head_dim=7, linear_value_head_dim=70, linear_conv_kernel_dim=3),
    "qwen3.5-vision": with_vision("qwen3_5", qwen3_5(), _QWEN_VISION),
    "qwen3.5-moe": qwen3_5_moe(),
    "qwen3.5-moe-vision": replace(with_vision("qwen3_5_moe", qwen3_5_moe(), _QWEN_VISION), as_held=True),
}

_WIDE = llama(hidden_size=128, intermediate_size=288, num_key_value_heads=2)
# No multiples of 16, and the last group is short.
_RAGGED = llama(hidden_size=72, intermediate_size=200, num_attention_heads=3, num_key_value_heads=1)
_DYNAMIC = {"down_proj": {"bits": 8, "group_size": 96}, "layers.1.self_attn": {"bits": 3}, "up_proj": None}
QUANTISED = {
    "gptq": packed(_WIDE),
    "gptq-sym": packed(_WIDE, sym=True, group_size=128),
    "gptq-groups-of-16": packed(_WIDE, group_size=16),
    "gptq-groups-of-48": packed(_WIDE, group_size=48),
    "gptq-groups-of-13": packed(_WIDE, group_size=13),
    "gptq-groups-of-1024": packed(_WIDE, group_size=1024),
    "gptq-one-group": packed(_WIDE, group_size=-1, act_order=True),
    "gptq-act-order": packed(_WIDE, act_order=True),
    "gptq-v2": packed(_WIDE, "gptq_v2", extreme_zeros=True),
    "gptq-3-bit": packed(_WIDE, bits=3, extreme_zeros=True),
    "gptq-3-bit-act-order": packed(_WIDE, "gptq_v2", bits=3, group_size=48, act_order=True),
    "gptq-3-bit-one-group": packed(_WIDE, bits=3, group_size=-1, sym=True),
    "gptq-8-bit": packed(_WIDE, bits=8, sym=True, group_size=128),
    "gptq-8-bit-act-order": packed(_WIDE, "gptq_v2", bits=8, act_order=True, extreme_zeros=True),
    "gptq-ragged": packed(_RAGGED),
    "gptq-ragged-act-order": packed(_RAGGED, group_size=20, act_order=True),
    "gptq-ragged-8-bit": packed(llama(hidden_size=60, intermediate_size=132, num_attention_heads=3), bits=8),
    "gptq-no-indices": packed(_WIDE, retouch=without_indices),
    "gptq-zero-biases": packed(_WIDE, retouch=with_zero_biases),
    "gptq-dynamic": packed(_WIDE, dynamic=_DYNAMIC),
    "gptq-dynamic-short-group": packed(_WIDE, dynamic={"down_proj": {"group_size": 64}}),
    "gptq-dynamic-ambiguous": packed(_WIDE, dynamic={"down_proj": {"group_size": 128}}),
    "gptq-head": packed(llama(vocab_size=328), head=True, act_order=True),
    "gptq-quantize-config": packed(
        _WIDE, settings_file="quantize_config.json", settings={"bits": 4, "group_size": 32, "desc_act": False}
    ),
    "gptq-v2-quant-config": packed(_WIDE, "gptq_v2", settings_file="quant_config.json"),
    "gptq-gpt2": packed(VARIANTS["gpt2"], act_order=True),
    "gptq-bloom": packed(VARIANTS["bloom-six-heads"]),
    "gptq-neox": packed(VARIANTS["neox"], bits=8),
    "gptq-t5": packed(VARIANTS["t5"]),
    "awq": packed(_WIDE, "awq", extreme_zeros=True),
    "awq-groups-of-48": packed(_WIDE, "awq", group_size=48),
    "awq-ragged": packed(_RAGGED, "awq", group_size=-1),
    "awq-neox": packed(VARIANTS["neox-serial"], "awq", group_size=16),
    "awq-quant-config": packed(
        _WIDE,
        "awq",
        settings_file="quant_config.json",
        settings={"zero_point": True, "q_group_size": 32, "w_bit": 4, "version": "GEMM"},
    ),
}

# Tens of megabytes, so that a budget can lie between the floor and the whole model.
_LARGER_LLAMA = {
    "hidden_size": 512,
    "intermediate_size": 1400,
    "num_hidden_layers": 6,
    "num_key_value_heads": 2,
    "vocab_size": 20_001,
    "max_position_embeddings": 8192,
}
_LARGER_PACKED = _LARGER_LLAMA | {"intermediate_size": 4128, "num_hidden_layers": 3, "vocab_size": 32_008}
_LARGER_MIXTURE = {
    "hidden_size": 512,
    "moe_intermediate_size": 192,
    "num_experts_per_tok": 4,
    "vocab_size": 4001,
    "max_position_embeddings": 8192,
}
STREAMED = {
    "larger-llama": llama(**_LARGER_LLAMA),
    "larger-llama-tied": llama(**_LARGER_LLAMA, tie_word_embeddings=True, attention_bias=True),
    "larger-gpt2": gpt2(n_embd=500, n_layer=4, vocab_size=10_001, n_positions=4200),
    "larger-bloom": bloom(hidden_size=480, n_head=6, n_layer=4, vocab_size=20_001),
    "larger-neox": neox(**_LARGER_LLAMA | {"num_hidden_layers": 3}),
    "larger-t5": flan(d_model=384, d_kv=32, d_ff=1000, vocab_size=12_001),
    "larger-gptq": packed(llama(**_LARGER_PACKED), group_size=128, head=True),
    "larger-gptq-act-order": packed(llama(**_LARGER_PACKED), bits=3, group_size=96, act_order=True),
    "larger-awq": packed(llama(**_LARGER_PACKED), "awq", group_size=64),
    "larger-gemma": gemma3(**_LARGER_LLAMA | {"num_hidden_layers": 3}, sliding_window_pattern=2),
    "larger-mixture": qwen3_5_moe(**_LARGER_MIXTURE, num_experts=24),
    "larger-deepseek": deepseek(**_LARGER_MIXTURE, n_routed_experts=24, kv_lora_rank=512, v_head_dim=112),
}
EVERY = VARIANTS | QUANTISED | STREAMED
STREAMED_MODELS = [
    ("larger-llama", "bf16"),
    ("larger-llama-tied", "f16"),
    ("larger-gpt2", "f32"),
    ("larger-bloom", "f16"),
    ("larger-neox", "bf16"),
    ("larger-t5", "f32"),
    ("larger-gptq", "f16"),
    ("larger-gptq-act-order", "f16"),
    ("larger-awq", "bf16"),
    ("larger-gemma", "bf16"),
    ("larger-mixture", "bf16"),
    ("larger-deepseek", "f32"),
]


def prompt(length, seed=0):
    """Token ids that every variant accepts."""
    return random.Random(seed).choices(range(VOCAB_SIZE), k=length)


@torch.no_grad()
def _randomise(model):
    generator = torch.Generator().manual_seed(0)
    for module in model.modules():
        for name, values in module.named_parameters(recurse=False):
            if values.dim() == 1 or name.endswith("bias"):
                # Some norms store their scale less one. Low rates of decay make a state matter for long.
                is_about_one = name == "weight" and values.mean() > 0.5
                mean = {"A_log": -2.0, "sinks": 4.0}.get(name, float(is_about_one))
                values.normal_(mean, 0.3, generator=generator)
                continue
            inputs_first = isinstance(module, transformers.Conv1D) or type(module).__name__ == "GptOssExperts"
            inputs = values.shape[-2 if inputs_first else -1]
            is_table = isinstance(module, torch.nn.Embedding) or module is model.get_output_embeddings()
            values.normal_(0.0, (LOGIT_DEVIATION if is_table else 1.0) / inputs**0.5, generator=generator)
        if hasattr(module, "e_score_correction_bias"):
            module.e_score_correction_bias.normal_(0.0, 0.2, generator=generator)
    if model.config.is_encoder_decoder:
        _temper_t5(model)


def _temper_t5(model):
    """T5 leaves the scale of attention to its weights, and may scale its logits down."""
    for name, values in model.named_parameters():
        if name.endswith("Attention.q.weight"):
            values /= model.config.d_kv**0.5
    if model.config.scale_decoder_outputs:
        model.decoder.final_layer_norm.weight *= model.config.d_model**0.5


def save(variant, folder, dtype="f32", sharded=False):
    """Writes the checkpoint into `folder`. It has no tokenizer."""
    config = transformers.AutoConfig.for_model(**copy.deepcopy(variant.config))
    model = model_class(config).from_config(config)
    _randomise(model)
    model.to(DTYPES[dtype])
    assert not (sharded and (variant.retouch or variant.packing)), "only a single file can be changed"
    shard_size = model.get_memory_footprint() // 3 if sharded else "50GB"
    model.save_pretrained(folder, max_shard_size=shard_size, save_original_format=not variant.as_held)
    if variant.packing:
        variant.packing.apply(folder)
    if variant.retouch:
        edit_tensors(folder, variant.retouch)
    if variant.verbatim:
        old = {"architectures": [type(model).__name__], "torch_dtype": str(model.dtype).split(".")[1]}
        (folder / "config.json").write_text(json.dumps(old | variant.config))


def save_cached(name, folder, dtype="f32", sharded=False):
    """As save(EVERY[name], ...), but copied from an earlier run's result where there is one."""
    variant = EVERY[name]

    def write(file):
        with tempfile.TemporaryDirectory() as top, zipfile.ZipFile(file, "w") as archive:
            save(variant, Path(top) / "model", dtype, sharded)
            for path in Path(top).glob("*/*"):
                archive.write(path, path.relative_to(top))

    places = {Path("model"): folder, dequantised(Path("model")): dequantised(folder)}
    # A function's repr() holds its address.
    described = replace(variant, retouch=variant.retouch and variant.retouch.__qualname__)
    key = (_SOURCES, name, described, dtype, sharded)
    with disk_cache.entry(key, write) as file, zipfile.ZipFile(file) as archive:
        for member in map(Path, archive.namelist()):
            place = places[member.parent]
            place.mkdir(parents=True, exist_ok=True)
            with archive.open(str(member)) as stored, (place / member.name).open("wb") as copied:
                shutil.copyfileobj(stored, copied, 2**20)


def edit_tensors(folder, edit):
    path = folder / "model.safetensors"
    tensors = edit(safetensors.torch.load(path.read_bytes()))
    safetensors.torch.save_file(tensors, path, metadata={"format": "pt"})


def misalign(folder):
    """Pads each header so that the tensors start at odd offsets, as early safetensors writers might."""
    for path in folder.glob("*.safetensors"):
        data = path.read_bytes()
        header_bytes = int.from_bytes(data[:8], "little")
        end = 8 + header_bytes
        path.write_bytes((header_bytes + 3).to_bytes(8, "little") + data[8:end] + b"   " + data[end:])


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
