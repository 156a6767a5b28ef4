"""Checkpoints of random weights in true shapes, written with the standard library alone.

One block of numbers repeats through all the tensors of a kind, so that writing takes no arithmetic.
"""

import functools
import itertools
import json
import math
import random
import string
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

Config = dict[str, Any]

_PERIOD = 1_000_003  # A prime, so that no two rows nearby are alike.
_GROUP = 128
_SCALE = 0.004  # Of 4-bit codes, which then spread as the bf16 weights do.
_ITEM_BYTES = {"BF16": 2, "F16": 2, "F32": 4, "I32": 4, "F8_E4M3": 1}
_QUANTISATIONS: dict[str, Config] = {
    "gptq": {"quant_method": "gptq", "bits": 4, "group_size": _GROUP, "desc_act": False, "sym": True},
    "awq": {"quant_method": "awq", "bits": 4, "group_size": _GROUP, "version": "gemm"},
    "fp8": {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [_GROUP, _GROUP]},
}


class _Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    pattern: bytes


def _drawn(draw: Callable[[random.Random], bytes], count: int = _PERIOD) -> bytes:
    generator = random.Random(0)
    return b"".join(draw(generator) for _ in range(count))


@functools.cache
def _normal(dtype: str) -> bytes:
    """As bf16, they pack as trained weights do."""
    return _drawn(lambda generator: struct.pack("<f", generator.gauss(0, 0.02))[-_ITEM_BYTES[dtype] :])


@functools.cache
def _nibbles() -> bytes:
    """Their mean is 8, the zero point: a bias would make all tokens alike, and choose the same experts."""
    pairs = [low | high << 4 for low in range(1, 16) for high in range(1, 16)]
    return bytes(random.Random(0).choices(pairs, k=_PERIOD))


def _repeat(file: BinaryIO, pattern: bytes, size: int, start: int) -> None:
    long = memoryview(pattern * (1 + min(size, _PERIOD) // len(pattern)))
    start %= len(pattern)
    while size > 0:
        size -= file.write(long[start : start + size])
        start = 0


def _linear(name: str, outputs: int, inputs: int, form: str) -> Iterator[_Tensor]:
    groups = inputs // _GROUP
    if form == "bf16":
        yield _Tensor(f"{name}.weight", "BF16", (outputs, inputs), _normal("BF16"))
    elif form == "fp8":
        # The top bit of the exponent stays clear, which rules NaNs out.
        codes = _nibbles().translate(bytes(byte & 0xBF for byte in range(256)))
        yield _Tensor(f"{name}.weight", "F8_E4M3", (outputs, inputs), codes)
        blocks = (math.ceil(outputs / _GROUP), groups)
        yield _Tensor(f"{name}.weight_scale_inv", "F32", blocks, struct.pack("<f", 0.03))
    else:
        shape = (inputs // 8, outputs) if form == "gptq" else (inputs, outputs // 8)
        yield _Tensor(f"{name}.qweight", "I32", shape, _nibbles())
        # GPTQ stores one less than the zero point.
        yield _Tensor(f"{name}.qzeros", "I32", (groups, outputs // 8), b"\x77" if form == "gptq" else b"\x88")
        yield _Tensor(f"{name}.scales", "F16", (groups, outputs), struct.pack("<e", _SCALE))


def _llama_tensors(config: Config, form: str) -> Iterator[_Tensor]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    norms = ["model.norm"]
    for name in ("model.embed_tokens", "lm_head")[: 1 if config.get("tie_word_embeddings") else 2]:
        yield from _linear(name, config["vocab_size"], width, "bf16")
    for layer in range(config["num_hidden_layers"]):
        norms += [f"model.layers.{layer}.{name}_layernorm" for name in ("input", "post_attention")]
        for name, shape in shapes.items():
            yield from _linear(f"model.layers.{layer}.{name}", *shape, form)
    yield from (_Tensor(f"{name}.weight", "BF16", (width,), b"\x80\x3f") for name in norms)


def _tokenizer(vocab_size: int) -> Config:
    """The 256 bytes, then all short words in order, and last an end token."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    entries = [*map(chr, plain), *map(chr, range(256, 512 - len(plain)))]
    spellings = (itertools.product(string.ascii_lowercase, repeat=length) for length in itertools.count(2))
    words = list(map("".join, itertools.islice(itertools.chain.from_iterable(spellings), vocab_size - 257)))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    vocabulary = {entry: number for number, entry in enumerate(entries + words)}
    return {
        "added_tokens": [{"id": vocab_size - 1, "content": "<|end|>", "special": True}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [[word[:-1], word[-1]] for word in words]},
    }


def _write_safetensors(config: Config, form: str, folder: Path) -> Path:
    tensors = list(_llama_tensors(config, form))
    sizes = [math.prod(tensor.shape) * _ITEM_BYTES[tensor.dtype] for tensor in tensors]
    header = {
        tensor.name: {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [end - size, end]}
        for tensor, size, end in zip(tensors, sizes, itertools.accumulate(sizes), strict=True)
    }
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor, size in zip(tensors, sizes, strict=True):
            _repeat(file, tensor.pattern, size, 0)
    own = {"quantization_config": _QUANTISATIONS[form]} if form in _QUANTISATIONS else {}
    (folder / "config.json").write_text(json.dumps(config | own | {"eos_token_id": config["vocab_size"] - 1}))
    (folder / "tokenizer.json").write_text(json.dumps(_tokenizer(config["vocab_size"])))
    return folder


class _GgmlType(NamedTuple):
    number: int
    block_weights: int
    block_bytes: int


_F32, _Q4_0, _Q6_K = _GgmlType(0, 1, 4), _GgmlType(2, 32, 18), _GgmlType(14, 256, 210)


@functools.cache
def _blocks(kind: _GgmlType) -> bytes:
    if kind == _F32:
        return _normal("F32")
    if kind == _Q4_0:
        codes, scale = _nibbles(), struct.pack("<e", _SCALE)
        return b"".join(scale + codes[at : at + 16] for at in range(0, 16 * 62_497, 16))  # A prime too.
    return _drawn(lambda generator: generator.randbytes(192) + b"\1" * 16 + struct.pack("<e", 0.001), 4999)


def _gguf_tensors(config: Config) -> Iterator[tuple[str, tuple[int, ...], _GgmlType]]:
    """As llama.cpp's quantiser leaves a Q4_0 model."""
    width, experts = config["hidden_size"], config.get("num_experts")
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    inner = config["moe_intermediate_size" if experts else "intermediate_size"]
    own = {"attn_norm": (width,), "ffn_norm": (width,)}
    matrices: dict[str, tuple[int, ...]] = {"attn_q": (queries, width), "attn_output": (width, queries)}
    matrices |= {"attn_k": (keys, width), "attn_v": (keys, width)}
    for name, shape in {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}.items():
        matrices |= {f"ffn_{name}_exps": (experts, *shape)} if experts else {f"ffn_{name}": shape}
    if experts:
        own |= {"attn_q_norm": (head,), "attn_k_norm": (head,)}
    yield "token_embd", (config["vocab_size"], width), _Q4_0
    yield "output", (config["vocab_size"], width), _Q6_K
    yield "output_norm", (width,), _F32
    for layer in range(config["num_hidden_layers"]):
        yield from ((f"blk.{layer}.{name}", shape, _F32) for name, shape in own.items())
        yield from ((f"blk.{layer}.{name}", shape, _Q4_0) for name, shape in matrices.items())
        if experts:
            yield f"blk.{layer}.ffn_gate_inp", (experts, width), _F32


def _gguf_keys(config: Config) -> Config:
    architecture = "qwen3moe" if "num_experts" in config else "llama"
    names = {
        "vocab_size": "vocab_size",
        "context_length": "max_position_embeddings",
        "block_count": "num_hidden_layers",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
        "attention.key_length": "head_dim",
        "attention.value_length": "head_dim",
        "expert_count": "num_experts",
        "expert_used_count": "num_experts_per_tok",
        "expert_feed_forward_length": "moe_intermediate_size",
    }
    keys = {key: config[name] for key, name in names.items() if name in config}
    keys |= {"attention.layer_norm_rms_epsilon": 1e-5, "rope.freq_base": 5e5}
    general = {"general.architecture": architecture, "tokenizer.ggml.model": "none"}
    return general | {f"{architecture}.{key}": value for key, value in keys.items()}


def _write_gguf(config: Config, path: Path) -> Path:
    def text(words: str) -> bytes:
        return struct.pack("<Q", len(words)) + words.encode()

    keys, tensors = _gguf_keys(config), list(_gguf_tensors(config))
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    for key, value in keys.items():
        if isinstance(value, str):
            header += text(key) + struct.pack("<I", 8) + text(value)
        else:
            header += text(key) + (
                struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)
            )
    sizes = [math.prod(shape) // kind.block_weights * kind.block_bytes for _, shape, kind in tensors]
    offset = 0
    for (name, shape, kind), size in zip(tensors, sizes, strict=True):
        header += text(f"{name}.weight")
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), kind.number, offset)
        offset += size + -size % 32
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % 32))
        for number, ((_, shape, kind), size) in enumerate(zip(tensors, sizes, strict=True)):
            # Each starts elsewhere in the block, or else every layer would have the same router.
            pattern = struct.pack("<f", 1) if len(shape) == 1 else _blocks(kind)
            _repeat(file, pattern, size, 7919 * number * kind.block_bytes)
            file.write(bytes(-size % 32))
    return path


def write_model(config: Config, form: str, folder: Path) -> Path:
    """A Llama in bf16, gptq, awq, fp8 or q4_0, or a Qwen3 mixture in q4_0. Returns what to give snug."""
    folder.mkdir()
    return (
        _write_gguf(config, folder / "model.gguf")
        if form == "q4_0"
        else _write_safetensors(config, form, folder)
    )
