"""Tiny random models with vision towers, saved with transformers' own processors."""

import copy
import functools
import json
import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from PIL import Image

import disk_cache
import tiny_models as tiny

SPECIALS = [
    *("<pad>", "<s>", "</s>", "<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"),
    *("<start_of_image>", "<end_of_image>", "<image_soft_token>", "<|image>", "<image|>", "<|image|>"),
    *("<|audio>", "<audio|>", "<|audio|>", "<|video|>", "<image>", "<fake_token_around_image>"),
    *("<global-img>", "<end_of_utterance>"),
    *(f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)),
]
ID = {token: number for number, token in enumerate(SPECIALS)}
SLIDING, FULL = "sliding_attention", "full_attention"


@dataclass(frozen=True)
class Family:
    processor: str
    image_processor: str
    settings: dict
    in_template: str
    token_names: dict
    extras: dict


@dataclass(frozen=True)
class VisionVariant:
    model: tiny.Variant
    family: Family


def _qwen(processor, patch_side):
    pixels = (2 * patch_side) ** 2
    settings = {"patch_size": patch_side, "size": {"shortest_edge": pixels, "longest_edge": 60 * pixels}}
    in_template = "<|vision_start|><|image_pad|><|vision_end|>"
    return Family(processor, "Qwen2VLImageProcessor", settings, in_template, {}, {})


def _gemma4(name):
    names = {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"}
    names |= {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"}
    settings = {"patch_size": 2, "max_soft_tokens": 70}
    return Family(f"{name}Processor", f"{name}ImageProcessor", settings, "<|image|>", names, {})


_GEMMA3 = Family(
    *("Gemma3Processor", "Gemma3ImageProcessor", {"size": {"height": 48, "width": 48}}, "<start_of_image>"),
    {"image_token": "<image_soft_token>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"},
    {"image_seq_length": 36},
)
# As in SmolVLM's largest model, the patches do not reach the edge.
_IDEFICS3 = Family(
    "Idefics3Processor",
    "Idefics3ImageProcessor",
    {"size": {"longest_edge": 52}, "max_image_size": {"longest_edge": 26}},
    "<image>",
    {},
    {"image_seq_len": 4},
)


def tempered(tensors):
    """Convolutions are scaled by all their inputs, and buffers get values that matter."""
    generator = torch.Generator().manual_seed(1)
    for name, values in tensors.items():
        if values.dim() > 3:
            values *= (values.shape[-1] / values[0].numel()) ** 0.5
        elif "q_norm" in name:
            values *= 0.3
        elif name.endswith(("put_min", "put_max")):
            values.fill_(-1.5 if name.endswith("min") else 1.7)
        elif name.endswith(("std_bias", "std_scale")):
            values.normal_(1.0, 0.5, generator=generator)
    return tensors


def _variant(model_type, text, vision, family, **settings):
    as_held = settings.pop("as_held", False)
    model = replace(tiny.with_vision(model_type, text, vision, **settings), retouch=tempered, as_held=as_held)
    return VisionVariant(model, family)


def _qwen_variant(model_type, text, vision, processor="Qwen3VLProcessor", **settings):
    ids = {"image_token_id": ID["<|image_pad|>"], "video_token_id": ID["<|video_pad|>"]}
    ids |= {"vision_start_token_id": ID["<|vision_start|>"], "vision_end_token_id": ID["<|vision_end|>"]}
    vision = {"depth": 3, "num_heads": 2, "patch_size": 4} | vision
    return _variant(model_type, text, vision, _qwen(processor, 4), **ids, **settings)


def _text(model_type, **settings):
    return tiny._decoder(model_type, max_position_embeddings=1024)(**settings)


def _mrope(*sections, **settings):
    return {"rope_type": "default", "rope_theta": 200.0, "mrope_section": list(sections), **settings}


def _gemma4_text(model_type, **settings):
    sizes = {"head_dim": 16, "global_head_dim": 32, "sliding_window": 24, "layer_types": [SLIDING, FULL]}
    return _text(model_type, **sizes | settings)


_QWEN2_5 = {"hidden_size": 24, "intermediate_size": 40, "out_hidden_size": 64}
_QWEN3 = _QWEN2_5 | {"num_position_embeddings": 25}
_DEEPSTACK = _QWEN3 | {"deepstack_visual_indexes": [0, 1]}
_QWEN3_TEXT = {"head_dim": 16, "rope_parameters": _mrope(4, 2, 2, mrope_interleaved=True)}
_QWEN3_5_TEXT = tiny._DELTA_NET | {"rope_parameters": _mrope(2, 1, 1, partial_rotary_factor=0.25)}
_EXPERTS = tiny._EXPERTS | {"num_experts": 8}
_SIGLIP = {"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
_GEMMA4 = _SIGLIP | {"num_key_value_heads": 1, "head_dim": 16, "patch_size": 2, "position_embedding_size": 96}
_GEMMA4_IDS = {"image_token_id": ID["<|image|>"], "video_token_id": ID["<|video|>"]}
_GEMMA4_IDS |= {"audio_token_id": ID["<|audio|>"]}
_PER_LAYER = {"hidden_size_per_layer_input": 12, "vocab_size_per_layer_input": tiny.VOCAB_SIZE}

VARIANTS = {
    "qwen3-vl": _qwen_variant("qwen3_vl", _text("qwen3_vl_text", **_QWEN3_TEXT), _DEEPSTACK),
    "qwen3-vl-moe": _qwen_variant(
        "qwen3_vl_moe", _text("qwen3_vl_moe_text", **_QWEN3_TEXT, **_EXPERTS), _DEEPSTACK, as_held=True
    ),
    "qwen3.5": _qwen_variant("qwen3_5", _text("qwen3_5_text", **_QWEN3_5_TEXT), _QWEN3),
    "qwen3.5-moe": _qwen_variant(
        "qwen3_5_moe",
        _text("qwen3_5_moe_text", **_QWEN3_5_TEXT, **_EXPERTS, shared_expert_intermediate_size=24),
        _QWEN3,
    ),
    "qwen2-vl": _qwen_variant(
        "qwen2_vl",
        _text("qwen2_vl_text", rope_parameters=_mrope(2, 3, 3)),
        {"embed_dim": 24, "hidden_size": 64},
        "Qwen2VLProcessor",
    ),
    "qwen2.5-vl": _qwen_variant(
        "qwen2_5_vl",
        _text("qwen2_5_vl_text", rope_parameters=_mrope(2, 3, 3)),
        _QWEN2_5 | {"window_size": 24, "fullatt_block_indexes": [1]},
        "Qwen2_5_VLProcessor",
    ),
    # Its images are longer than its window.
    "gemma3": _variant(
        "gemma3",
        _text("gemma3_text", head_dim=24, sliding_window=24, num_hidden_layers=3, sliding_window_pattern=2),
        _SIGLIP | {"image_size": 48, "patch_size": 4},
        _GEMMA3,
        mm_tokens_per_image=36,
        image_token_index=ID["<image_soft_token>"],
    ),
    "gemma4-small": _variant(
        "gemma4",
        _gemma4_text("gemma4_text", **_PER_LAYER),
        _GEMMA4 | {"use_clipped_linears": True},
        _gemma4("Gemma4"),
        **_GEMMA4_IDS,
    ),
    "gemma4": _variant(
        "gemma4",
        _gemma4_text("gemma4_text", hidden_size_per_layer_input=0, use_bidirectional_attention="vision"),
        _GEMMA4 | {"standardize": True},
        _gemma4("Gemma4"),
        **_GEMMA4_IDS,
    ),
    "gemma4-unified": _variant(
        "gemma4_unified",
        _gemma4_text("gemma4_unified_text"),
        {"patch_size": 2, "mm_embed_dim": 24, "mm_posemb_size": 32, "output_proj_dims": 24},
        _gemma4("Gemma4Unified"),
        **_GEMMA4_IDS,
    ),
    "idefics3": _variant(
        "idefics3",
        _text("llama"),
        _SIGLIP | {"image_size": 26, "patch_size": 4},
        _IDEFICS3,
        scale_factor=3,
        image_token_id=ID["<image>"],
        pad_token_id=0,
    ),
    # Its tower is tens of megabytes, and its text model tiny.
    "larger-tower": _qwen_variant(
        "qwen3_vl",
        _text("qwen3_vl_text", **_QWEN3_TEXT),
        _DEEPSTACK | {"hidden_size": 256, "intermediate_size": 3000, "num_heads": 4},
    ),
    "larger-both": _qwen_variant(
        "qwen3_vl",
        _text("qwen3_vl_text", **_QWEN3_TEXT, intermediate_size=36_000),
        _DEEPSTACK | {"hidden_size": 256, "intermediate_size": 3000, "num_heads": 4},
    ),
}


def _tokenizer(names):
    entries = [*SPECIALS, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    plain = tokenizers.Tokenizer(tokenizers.models.BPE({entry: at for at, entry in enumerate(entries)}, []))
    plain.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    plain.decoder = tokenizers.decoders.ByteLevel()
    plain.add_special_tokens(SPECIALS)
    usual = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=plain, extra_special_tokens=names, **usual)


def _processor(family):
    template = (
        "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}"
        "{% for part in m.content %}{{ part.text if part.type == 'text' else IMAGE }}{% endfor %}"
        "{% endif %}</s>{% endfor %}"
    ).replace("IMAGE", json.dumps(family.in_template))
    kind = getattr(transformers, family.processor)
    name = family.processor.removesuffix("Processor")
    others = {
        "video_processor": f"{name.replace('Qwen2_5_', 'Qwen2')}VideoProcessor",
        "feature_extractor": f"{name}AudioFeatureExtractor",
    }
    return kind(
        image_processor=getattr(transformers, family.image_processor)(**copy.deepcopy(family.settings)),
        tokenizer=_tokenizer(family.token_names),
        chat_template=template,
        **{part: getattr(transformers, others[part])() for part in kind.get_attributes() if part in others},
        **family.extras,
    )


def save(name, folder, dtype="f32"):
    """Copies it from an earlier run's result where there is one."""

    def write(file):
        with tempfile.TemporaryDirectory() as top, zipfile.ZipFile(file, "w") as archive:
            tiny.save(VARIANTS[name].model, Path(top), dtype)
            _processor(VARIANTS[name].family).save_pretrained(top)
            for path in Path(top).iterdir():
                archive.write(path, path.name)

    key = (tiny._SOURCES, disk_cache.file_digest(__file__), name, dtype)
    with disk_cache.entry(key, write) as file, zipfile.ZipFile(file) as archive:
        archive.extractall(folder)
    return folder


def picture(width, height, seed=0):
    """Noise, so that no two patches are alike."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


@functools.cache
def _load(folder):
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    return transformers.AutoProcessor.from_pretrained(folder), model


@torch.no_grad()
def reference_logprobs(folder, parts, answer):
    """The prompt's tokens, and log-probabilities at each step. `parts` are texts and pictures."""
    processor, model = _load(folder)
    content = [{"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in parts]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    images = [part for part in parts if not isinstance(part, str)]
    inputs = processor(text=[text], images=[images], add_special_tokens=False, return_tensors="pt")
    prompt = inputs["input_ids"][0].tolist()
    forced = iter(answer)
    made = model.generate(
        **inputs,
        max_new_tokens=len(answer),
        do_sample=False,
        eos_token_id=None,
        prefix_allowed_tokens_fn=lambda *_: [next(forced)],
        output_logits=True,
        return_dict_in_generate=True,
    )
    return prompt, torch.cat(made.logits).log_softmax(-1)
