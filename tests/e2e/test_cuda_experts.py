"""Quantised experts and latents on snug's own CUDA kernels. test_cuda.py has those in floats."""

import pytest

from cuda_kernels import PATHS, bits, emulated_only, on_gpu
from packing import dequantised
from quantisers import QUANTISERS
from reference import TOLERANCES, Reference
from test_gguf import with_whole_expansion, write_in_exact_blocks
from tiny_models import deepseek, packed, prompt, qwen3_moe, save

pytestmark = pytest.mark.gpu
slow = pytest.mark.slow


def on_each_path(cases, usual):
    return [
        pytest.param(*case, PATHS[number % 3], marks=() if case[0] in usual else slow)
        for number, case in enumerate(cases)
    ]


def answer(cuda, model, *options, path="90"):
    # A hot answer reaches the whole vocabulary. The prompt is longer than the windows and chunks.
    settings = {"temperature": 3, "env": {"SNUG_CUDA_PATH": path}}
    return on_gpu(cuda.generate(model, prompt(27), 3, "--seed", 1, *options, **settings))


QUANTISED = [
    ("mxfp4", "gpt-oss"),
    ("fp8-small-blocks", "deepseek"),
    ("w4a16-zeros", "mixtral"),
    ("w4a16-act-order", "mixtral"),
    ("nf4-nested", "mixtral"),
    ("modelopt-nvfp4", "mixtral"),
]


@pytest.mark.parametrize(("name", "variant", "path"), on_each_path(QUANTISED, ["mxfp4"]))
def test_quantised_experts(cuda, tiny, tmp_path, name, variant, path):
    folder, plain = QUANTISERS[name].apply(tiny(variant), tmp_path)
    Reference(plain).check(answer(cuda, folder, path=path), "f16", greedy=False)


@slow
@pytest.mark.parametrize("act_order", [False, True])
def test_gptq_experts_and_latents(cuda, tmp_path, act_order):
    shape = deepseek(moe_intermediate_size=64, q_lora_rank=64, n_routed_experts=16)
    save(packed(shape, act_order=act_order, dynamic={r"mlp\.gate$": None}), tmp_path, "f16")
    Reference(dequantised(tmp_path)).check(answer(cuda, tmp_path), "quantised", greedy=False)


@slow
@pytest.mark.parametrize("variant", ["gpt-oss", "deepseek"])
def test_quantize_agrees_with_the_processor(cuda, tiny, variant):
    request = (tiny(variant, "f16"), prompt(12), 1, "--quantize", "int8")
    found, expected = on_gpu(cuda.generate(*request)), cuda.generate(*request, "--device", "cpu")
    # The best log-probability is the same whichever way a near tie goes.
    assert found["logprobs"] == pytest.approx(expected["logprobs"], abs=TOLERANCES["f16"])


IN_GGUF = [
    ("qwen3.5-moe", None),
    ("deepseek-in-blocks", None),
    ("deepseek-in-blocks", with_whole_expansion),
    ("gpt-oss", None),
    ("mixtral", None),
]


@pytest.mark.parametrize(("variant", "change", "path"), on_each_path(IN_GGUF, []))
def test_gguf_in_blocks(cuda, tmp_path, variant, change, path):
    reference, model = write_in_exact_blocks(variant, change, tmp_path)
    reference.check(answer(cuda, model, path=path), "f16", greedy=False)


@slow
@emulated_only
def test_neither_chunks_nor_guesses_nor_gpus_change_a_bit(cuda, tmp_path):
    save(qwen3_moe(num_experts=32, num_hidden_layers=4, moe_intermediate_size=64), tmp_path, "bf16")
    expected = answer(cuda, tmp_path, "--speculate", "off")
    gpu = expected["memory"]["gpus"][0]
    each = gpu["planned_bytes"] - gpu["weights_bytes"] // 3
    assert bits(answer(cuda, tmp_path, "--prefill-chunk", 5, "--speculate", "lookup")) == bits(expected)
    assert bits(answer(cuda, tmp_path, "--pack", "off")) == bits(expected)
    shared = answer(cuda, tmp_path, "--vram", f"{each},{each}")
    assert all(gpu["weights_bytes"] > 0 for gpu in shared["memory"]["gpus"])
    assert bits(shared) == bits(expected)
