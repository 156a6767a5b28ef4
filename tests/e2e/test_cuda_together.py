"""Placements, drafts and teams, drawn together at random, keep the bits of one ample GPU."""

import json
import random

import pytest

from cuda_kernels import PATHS, bits, emulated_only, on_gpu
from tiny_models import VARIANTS, prompt

pytestmark = [pytest.mark.gpu, pytest.mark.slow, emulated_only]


@pytest.mark.parametrize("seed", range(200))
def test_any_mixture_of_settings_keeps_the_bits(cuda, tiny, seed):
    rng = random.Random(seed)
    model = tiny(rng.choice(sorted(VARIANTS)), rng.choice(["bf16", "bf16", "f16"]))
    # It repeats itself, so that lookup has guesses.
    ids = ",".join(map(str, prompt(rng.choice([3, 11, 37])) * 2))
    lossy = rng.choice([(), (), (), ("--quantize", "int8"), ("--kv-dtype", "q8")])
    command = (
        "run",
        model,
        "--token-ids",
        ids,
        "--max-new-tokens",
        6,
        "--ignore-eos",
        "--seed",
        seed,
        *lossy,
    )
    command += ("--temperature", rng.choice([0, 0.7]))
    variables = {"SNUG_CUDA_PATH": rng.choice(PATHS)}
    expected = on_gpu(cuda.json(*command, "--speculate", "off", env=variables))

    share = expected["memory"]["gpus"][0]
    count = rng.choice([1, 1, 1, 2, 3])
    lacking = [rng.choice([-1, 0.2, 0.5, 0.8]) for _ in range(count)]
    sizes = [share["planned_bytes"] - int(part * share["weights_bytes"]) for part in lacking]
    options = ["--vram", ",".join(map(str, sizes)), "--overflow", "stream"]
    options += rng.choice([(), ("--speculate", "self"), ("--speculate", "lookup"), ("--draft", model)])
    options += rng.choice([(), (), ("--prefill-chunk", 16), ("--context", 128)])
    options += rng.choice([(), ("--tp", 1), ("--tp", count)])
    variables |= {"SNUG_EMULATOR_SEED": str(seed), "SNUG_EMULATOR_REHEARSES": "1"}
    variables |= rng.choice([{}, {}, {"SNUG_EMULATOR_FAULT": "no_pinning"}, {"SNUG_CUDA_PEERS": "none"}])
    if rng.random() < 0.4:
        refusal = cuda.json(*command, *options, "--ram", "1MiB", env=variables, status=3)["error"]
        options += ["--ram", refusal["min_ram_bytes"]] if "min_ram_bytes" in refusal else []

    finished = cuda(*command, *options, "--json", env=variables)
    if finished.returncode == 3:
        pytest.skip(finished.stderr.splitlines()[-1])
    assert finished.returncode == 0, (options, variables, finished.stderr)
    result = json.loads(finished.stdout)
    assert result["memory"]["gpu_bits_guaranteed"], (options, variables, finished.stderr)
    assert bits(result) == bits(expected), (options, variables, finished.stderr)
    assert all(gpu["peak_bytes"] <= gpu["budget_bytes"] for gpu in result["memory"]["gpus"])
