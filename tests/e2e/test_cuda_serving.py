"""A server on snug's own kernels: passes that overlap, chains of GPUs, and defaults that follow VRAM."""

import subprocess
import sys

import pytest

from cuda_kernels import emulated_only
from program import TEST_BUILD
from serving import receive, serve
from sizes import GIB
from tiny_models import prompt

pytestmark = pytest.mark.gpu

BENCH = TEST_BUILD.parent / "bench"
NUMBERS = {"type": "json", "value": {"type": "array", "items": {"type": "integer"}, "minItems": 50}}


def serving_on_gpus(program, folder, count, *options, **variables):
    gpus = ["--vram", ",".join(["16MiB"] * count), "--tp", 1] if count > 1 else []
    usual = ("--context", 64, "--concurrency", 24, "--speculate", "off")
    command = [*program.launcher, program.path, "serve", folder, *usual, *gpus, *options]
    return serve(command, {"SNUG_BACKEND": "cuda", **variables})


def mixed_requests(count):
    kinds = [
        {"response_format": NUMBERS},
        {"top_p": 0.9},
        {"response_format": NUMBERS, "frequency_penalty": 1},
    ]
    return [
        {"prompt": prompt(2 + index % 5, index), "max_tokens": 3 + index % 4, "seed": index, "logprobs": 1}
        | {"ignore_eos": True, **kinds[index % 3]}
        for index in range(count)
    ]


def choices(server, body):
    return server.call("/v1/completions", body).json()["choices"]


@pytest.mark.parametrize(
    ("gpu_count", "tp"),
    [(1, 1), *(pytest.param(2, tp, marks=[emulated_only, pytest.mark.slow]) for tp in (1, 2))],
)
def test_requests_with_schemas_overlap_and_keep_their_bits(cuda, with_tokenizer, gpu_count, tp):
    folder = with_tokenizer("llama-gqa", "bf16")
    requests = mixed_requests(6)
    with serving_on_gpus(cuda, folder, 1, "--concurrency", 1) as server:
        alone = [choices(server, body) for body in requests]
    assert alone[0][0]["text"].strip().startswith("[")
    with serving_on_gpus(cuda, folder, gpu_count, "--tp", tp) as server:
        pending = [server.send("/v1/completions", body) for body in requests]
        assert [receive(connection).json()["choices"] for connection in pending] == alone
        status = server.status()
    assert all(device["weights_bytes"] > 0 for device in status["devices"][:gpu_count])
    assert status["overlapped_passes"] >= 0.6 * status["passes"]


@emulated_only
@pytest.mark.slow
@pytest.mark.parametrize("faulty", [0, 1])
def test_an_error_on_one_gpu_of_a_chain_fails_the_requests_and_health(cuda, with_tokenizer, faulty):
    fault = {"SNUG_EMULATOR_FAULT": 12, "SNUG_EMULATOR_FAULTY_GPU": faulty}
    with serving_on_gpus(cuda, with_tokenizer("llama-gqa", "bf16"), 2, **fault) as server:
        body = {"prompt": [1, 2], "max_tokens": 40, "ignore_eos": True}
        for reply in map(receive, [server.send("/v1/completions", body) for _ in range(3)]):
            assert reply.status == 500
            assert f"GPU {faulty} " in reply.json()["error"]["message"]
        assert server.call("/health").status == 503


@emulated_only
def test_the_default_concurrency_and_pool_follow_vram(cuda, with_tokenizer):
    def sizes(*options):
        command = [*cuda.launcher, cuda.path, "serve", with_tokenizer("llama-gqa", "bf16"), "--context", 128]
        with serve([*command, *options]) as server:
            status = server.status()
        return status["concurrency"], status["kv_tokens"], status["devices"][0]["planned_bytes"]

    *ample, planned_bytes = sizes()
    assert ample == [256, 256 * 128]
    concurrency, kv_tokens, _ = sizes("--vram", planned_bytes // 2)
    assert 16 < concurrency < 256
    assert kv_tokens == concurrency * 128


@pytest.mark.parametrize(
    ("gpu", "concurrency", "least_tokens", "most_tokens"),
    [("--gpu H100", 256, 470_000, 520_000), ("--gpu H100 --vram 14.53GiB", 128, 64 * 256, 22_000)],
)
def test_plan_fills_a_gpu_with_sequences(plan, monkeypatch, gpu, concurrency, least_tokens, most_tokens):
    monkeypatch.setenv("SNUG_BACKEND", "cuda")
    result = plan(BENCH / "shapes" / "llama-3-8b.json", gpu, "--ram 32GiB --serve", verdict="fits")
    assert f"--concurrency {concurrency}" in result["defaults"]
    weights, cache = (result["devices"][0][name] for name in ("weights_bytes", "kv_cache_bytes"))
    assert weights > 11 * GIB
    assert least_tokens <= cache / (128 << 10) <= most_tokens


@pytest.mark.slow
def test_the_crowds_benchmark_runs(snug, with_tokenizer):
    options = ["--snug", snug.path, "--cases", "crowds", "--seconds", "1", "--tokens", "4"]
    command = [sys.executable, BENCH / "serve.py", with_tokenizer("llama"), *options]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert "| 256 clients | 9,000 tokens/s |" in finished.stdout, finished.stderr
    assert "mixed lengths" in finished.stdout
