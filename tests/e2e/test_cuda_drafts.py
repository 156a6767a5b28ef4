"""Drafts on snug's own CUDA kernels change no bit of the answer, and keep to --vram."""

import re

import pytest

from cuda_kernels import bits, emulated_only, on_gpu
from tiny_models import prompt

pytestmark = pytest.mark.gpu
slow = pytest.mark.slow

SAMPLED = ("--seed", 3, "--top-p", 0.9, "--repetition-penalty", 1.3)


def answer(cuda, folder, *options, **variables):
    return cuda.generate(folder, prompt(6), 8, *SAMPLED, *options, temperature=0.7, env=variables)


def check_drafting(cuda, folder, *options, **variables):
    drafted = on_gpu(answer(cuda, folder, *options, **variables))
    assert bits(drafted) == bits(answer(cuda, folder, "--speculate", "off", **variables))
    assert drafted["speculation"]["method"] == ("draft" if "--draft" in options else "self")
    assert drafted["speculation"]["accepted_tokens"] > 0
    return drafted


@pytest.mark.parametrize(
    ("variant", "dtype", "path"),
    [("llama-tied", "bf16", "90")]
    + [
        pytest.param(*case, marks=slow)
        for case in [
            ("llama-gqa", "bf16", "75"),
            ("llama-mlp-bias", "f16", "80"),
            ("gpt2", "f32", "90"),
            ("t5-few-buckets", "bf16", "90"),
            ("gemma3", "bf16", "80"),
            ("phi3-longrope", "f16", "90"),
            ("gpt-oss", "bf16", "90"),
            ("deepseek", "f16", "80"),
        ]
    ],
)
def test_a_model_drafts_for_itself(cuda, tiny, variant, dtype, path):
    check_drafting(cuda, tiny(variant, dtype), "--speculate", "self", SNUG_CUDA_PATH=path)


@slow
@emulated_only
@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_layers_on_several_gpus_keep_their_drafts_beside_them(cuda, tiny, dtype):
    options = ("--speculate", "self", "--vram", "64MiB,64MiB,64MiB")
    drafted = check_drafting(cuda, tiny("llama-gqa", dtype), *options)
    assert sum(gpu["weights_bytes"] > 0 for gpu in drafted["memory"]["gpus"]) >= 2


def test_a_draft_model_lies_on_the_gpu(cuda, tiny):
    folder = tiny("llama-gqa", "bf16")
    check_drafting(cuda, folder, "--draft", folder)
    lines = cuda("run", folder, "--token-ids", "1,2", "--max-new-tokens", 1, "--draft", folder).stderr
    assert re.search(r"GPU 0 .*, draft \d", lines)


@pytest.mark.parametrize(("dtype", "draft_bits"), [("bf16", 8), pytest.param("f16", 4.5, marks=slow)])
def test_bench_times_a_draft_and_its_check(cuda, tiny, dtype, draft_bits):
    sizes = ("--prompt-tokens", 4, "--new-tokens", 4)
    times = cuda.json("bench", tiny("llama-gqa", dtype), "--speculate", "self", *sizes)["speculation"]
    assert times["draft_bits"] == draft_bits
    assert 1 <= times["draft_tokens"] <= 3
    assert min(times["draft_pass_seconds"], times["verify_pass_seconds"]) > 0
