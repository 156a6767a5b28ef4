"""Counts the GPU memory that transformers and PEFT would allocate, without a GPU.

Their own code runs on fake tensors, which have shapes but no contents. Where CUDA differs from the CPU there
are stand-ins: SDPA's kernels, dropout's mask, what autocast widens, and bitsandbytes' NF4 layer.
"""

import functools
import math
import types
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import peft
import torch
import transformers
from peft.tuners.lora import bnb as lora_bnb
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from random_weights import model_class
from torch_jobs import Job

_DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
_CUBLAS_WORKSPACE_BYTES = 32 << 20  # For each thread that multiplies, on an H100.
# CUDA's autocast runs these in f32, and the CPU's does not.
_WIDENED = ["pow.Tensor_Scalar", "rsqrt", "exp", "softplus", "layer_norm", "softmax.int", "sum.dim_IntList"]


def _can_add_in_place(first: Any, second: Any) -> bool:
    is_alike = torch.is_tensor(second) and (first.shape, first.dtype) == (second.shape, second.dtype)
    return is_alike and not first._is_view()


class _Counter(TorchDispatchMode):  # type: ignore[misc]
    """The most bytes that were alive in each phase."""

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[int, int] = {}
        self.bytes = 0
        self.phase = "forward"
        self.peaks: dict[str, int] = {}

    def add(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self.live and tensor.device.type != "meta":
            self.live[id(storage)] = -(-storage.nbytes() // 512) * 512
            self.bytes += self.live[id(storage)]
            weakref.finalize(storage, self._remove, id(storage))
        self.peaks[self.phase] = max(self.peaks.get(self.phase, 0), self.bytes)

    def _remove(self, key: int) -> None:
        self.bytes -= self.live.pop(key)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Autograd adds a second gradient to the first in place, but not while it is being watched like this.
        is_backward = self.phase not in ("forward", "decode") and not torch.is_grad_enabled()
        if is_backward and func is torch.ops.aten.add.Tensor and _can_add_in_place(*args[:2]):
            return args[0]
        result = func(*args, **(kwargs or {}))
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor):
                self.add(leaf)
        if func is torch.ops.aten._softmax_backward_data.default:
            self.add(torch.empty_like(args[0]))  # CUDA's kernel first multiplies its two inputs.
        return result


class _FusedAttention(torch.autograd.Function):  # type: ignore[misc]
    """What the flash, cuDNN and memory-efficient kernels keep."""

    @staticmethod
    def forward(ctx: Any, query: Any, key: Any, value: Any, mask: Any) -> Any:
        batch, heads, rows, _ = query.shape
        result = query.new_empty(batch, rows, heads, value.shape[-1]).transpose(1, 2)
        sums = query.new_empty(batch, heads, rows, dtype=torch.float32)
        ctx.save_for_backward(query, key, value, mask, result, sums)
        return result

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        query, key, value, mask, *_kept = ctx.saved_tensors
        _accumulator = torch.empty_like(query, dtype=torch.float32)
        gradients = (torch.empty_like(tensor) for tensor in (query, key, value))
        return *gradients, torch.empty_like(mask) if ctx.needs_input_grad[3] else None


def _attend(query: Any, key: Any, value: Any, attn_mask: Any = None, **options: Any) -> Any:
    if torch.is_autocast_enabled("cpu"):
        query, key, value = (tensor.to(torch.bfloat16) for tensor in (query, key, value))
    if attn_mask is not None:
        attn_mask = attn_mask.to(query.dtype)
    # No fused kernel takes grouped queries in 32 bits.
    if query.dtype == torch.float32 and options.get("enable_gqa"):
        key, value = (t.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for t in (key, value))
        query = query * 1.0
        scores = query @ (key.transpose(-2, -1) * 1.0)
        weights = scores.softmax(-1)
        _is_masked = scores.isneginf()  # _safe_softmax() looks for rows that are all masked.
        del scores, _is_masked
        return weights @ value
    return _FusedAttention.apply(query, key, value, attn_mask)


class _Nf4Product(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, rows: Any, shape: Any) -> Any:
        ctx.shape = shape
        return rows @ rows.new_empty(shape).T

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients[0] @ gradients[0].new_empty(ctx.shape), None


class _GroupedProduct(torch.autograd.Function):  # type: ignore[misc]
    """grouped_mm(), which takes f32 on a GPU but not on fake tensors."""

    @staticmethod
    def forward(ctx: Any, rows: Any, weights: Any) -> Any:
        ctx.shapes = rows.shape, weights.shape
        for_rows, for_weights = ctx.needs_input_grad
        ctx.save_for_backward(rows if for_weights else None, weights if for_rows else None)
        return rows.new_empty(len(rows), weights.shape[-1])

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        _saved = ctx.saved_tensors
        rows, (count, inputs, outputs) = ctx.shapes
        needs_weights = ctx.needs_input_grad[1]
        return gradients[0].new_empty(rows), gradients[0].new_empty(
            count, outputs, inputs
        ).mT if needs_weights else None


class _Nf4Linear(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, outputs: int, inputs: int) -> None:
        super().__init__()
        self.shape = (outputs, inputs)
        size = math.ceil(outputs * inputs * (1 / 2 + 1 / 64 + 4 / 64 / 256))
        self.register_buffer("packed", torch.empty(size, dtype=torch.uint8))

    def forward(self, rows: Any) -> Any:
        return _Nf4Product.apply(rows.to(torch.bfloat16), self.shape).to(rows.dtype)


def _build(job: Job, config: Any) -> Any:
    attention = {} if job.attention == "default" else {"attn_implementation": job.attention}
    with torch.device("meta"):
        model = model_class(config).from_config(config, dtype=_DTYPES[job.dtype], **attention)
        if job.kind == "qlora":
            model = peft.prepare_model_for_kbit_training(model)
        if job.kind in ("lora", "qlora"):
            model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))
        for layer in list(model.modules()):
            if job.kind == "qlora" and isinstance(layer, peft.tuners.lora.Linear):
                layer.base_layer = _Nf4Linear(layer.out_features, layer.in_features)
                layer.forward = types.MethodType(lora_bnb.Linear4bit.forward, layer)
    return model


def _make_fake(model: Any) -> None:
    moved: dict[int, tuple[Any, Any]] = {}  # Tied weights stay tied.
    for module in model.modules():
        for table in (module._parameters, module._buffers):
            for name, old in table.items():
                if old is not None and id(old) not in moved:
                    new = torch.empty(old.shape, dtype=old.dtype)
                    is_parameter = table is module._parameters
                    moved[id(old)] = old, torch.nn.Parameter(new, old.requires_grad) if is_parameter else new
                table[name] = None if old is None else moved[id(old)][1]


def _drop(rows: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return torch.native_dropout(rows, p, True)[0] if training and p > 0 else rows


def _run_in_f32(name: str, *args: Any, **options: Any) -> Any:
    operation = functools.reduce(getattr, name.split("."), torch.ops.aten)
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)):
        if name.startswith("sum"):  # Its kernel widens as it goes.
            is_float = args[0].is_floating_point()
            return operation(*args, **({"dtype": torch.float32} if is_float else {}) | options)
        return operation(
            *(a.float() if torch.is_tensor(a) and a.is_floating_point() else a for a in args), **options
        )


@contextmanager
def _like_cuda() -> Iterator[None]:
    masks = transformers.masking_utils
    is_autocast_enabled = torch.is_autocast_enabled
    patches: list[tuple[Any, str, Any]] = [
        (torch.nn.functional, "scaled_dot_product_attention", _attend),
        (torch.nn.functional, "dropout", _drop),
        (torch.nn.functional, "grouped_mm", lambda rows, weights, **_: _GroupedProduct.apply(rows, weights)),
        (torch, "is_autocast_enabled", lambda device="cpu": is_autocast_enabled(device)),
        # The sequences have no padding and are not packed, which transformers sees from their contents.
        (masks, "is_tracing", lambda *_: False),
        (masks, "fast_all", lambda _: True),
        (masks, "find_packed_sequence_indices", lambda _: None),
    ]
    with ExitStack() as stack:
        for owner, name, value in patches:
            stack.enter_context(mock.patch.object(owner, name, value))
        library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        for name in _WIDENED:
            library.impl(name, functools.partial(_run_in_f32, name), "AutocastCPU")
        yield


def _train(job: Job, model: Any, ids: Any, counter: _Counter) -> None:
    model.train()
    if job.checkpoints:
        model.gradient_checkpointing_enable({"use_reentrant": False, "preserve_rng_state": False})
    blocks = [m for m in model.modules() if isinstance(m, transformers.GradientCheckpointingLayer)]
    blocks = [block for block in blocks if "vision" not in type(block).__module__ + type(block).__name__]

    def mark(block: Any, phase: str) -> None:
        def on_result(_block: Any, _inputs: Any, result: Any) -> None:
            if counter.phase == "forward":
                tree_leaves(result)[0].register_hook(lambda _: setattr(counter, "phase", phase))

        block.register_forward_hook(on_result)

    mark(blocks[-1], "upper blocks")
    mark(blocks[0], "first block")
    with torch.autocast("cpu", torch.bfloat16):
        result = model(input_ids=ids, labels=ids, use_cache=False)
    result.logits.float()  # accelerate widens what the model returns.
    loss = result.loss
    del result
    counter.phase = "loss"
    loss.backward()
    # From the second step on, fused AdamW's two moments are there throughout.
    moments = 2 * sum(p.numel() * p.element_size() for p in model.parameters() if p.grad is not None)
    counter.peaks = {phase: peak + moments for phase, peak in counter.peaks.items()}


def _generate(model: Any, ids: Any, counter: _Counter) -> None:
    model.eval()
    with torch.no_grad():
        if model.config.is_encoder_decoder:
            inputs = {"encoder_outputs": model.get_encoder()(input_ids=ids), "decoder_input_ids": ids[:, :1]}
            counter.phase = "decode"
        else:
            inputs = {"input_ids": ids, "logits_to_keep": 1}
        cache = model(**inputs, use_cache=True).past_key_values
        counter.phase = "decode"
        if not model.config.is_encoder_decoder:
            if "grouped_mm" in model.get_experts_implementation().values():
                model.set_experts_implementation("batched_mm")  # As generate() does on a GPU.
            model(input_ids=ids[:, :1], past_key_values=cache, use_cache=True)


def _peaks(job: Job, folder: Path, layers: int) -> dict[str, int]:
    config = transformers.AutoConfig.from_pretrained(folder)
    vars(config).pop("quantization_config", None)
    text = config.get_text_config()
    for key in ("layer_types", "mlp_layer_types"):
        if vars(text).get(key):
            setattr(text, key, getattr(text, key)[:layers])
    text.num_hidden_layers = layers
    if config.is_encoder_decoder:
        config.num_decoder_layers = layers
    model = _build(job, config)
    with FakeTensorMode(allow_non_fake_inputs=True), _like_cuda(), _Counter() as counter:
        _make_fake(model)
        ids = torch.zeros(job.batch, job.tokens, dtype=torch.int64)
        if job.kind == "generate":
            _generate(model, ids, counter)
        else:
            _train(job, model, ids, counter)
    return dict(counter.peaks)


def traced_peak_bytes(job: Job, folder: Path) -> int:
    """Each phase's peak grows in step with the layers, so two shallow models give that of the whole one."""
    text = transformers.AutoConfig.from_pretrained(folder).get_text_config()
    kinds = vars(text).get("layer_types") or [None]
    period = next(n for n in range(1, len(kinds) + 1) if kinds[n:] == kinds[:-n])
    layers = text.num_hidden_layers
    few = next(
        n
        for n in range(2 + getattr(text, "first_k_dense_replace", 0), layers + 1)
        if (layers - n) % period == 0
    )
    small, large = _peaks(job, folder, few), _peaks(job, folder, few + period)
    peak: int = max(
        small[phase] + (large[phase] - small[phase]) * (layers - few) // period for phase in small
    )
    return peak + _CUBLAS_WORKSPACE_BYTES * (1 if job.kind == "generate" else 2)
