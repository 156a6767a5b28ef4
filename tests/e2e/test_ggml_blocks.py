"""Every block format of GGUF, from random bytes, against the gguf package's dequantisation."""

import itertools

import gguf
import numpy as np
import pytest
import torch

import gpus
from gguf_files import Type, contents, write
from program import KERNEL_PATHS, can_run
from reference import TOLERANCES, Reference
from test_gpu_answers import assert_agrees, room
from tiny_models import llama, prompt, save

NAMES = "Q6_K Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K IQ4_NL IQ4_XS MXFP4"
REQUEST = (prompt(40), 6)


def random_blocks(kind, like, generator):
    """Those of many whose weights are about as large as the tensor's."""
    inputs, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = generator.integers(0, 256, (8000, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        ratios = np.square(gguf.dequantize(blocks, kind)).mean(1) / like.square().mean().item()
    chosen = generator.choice(blocks[(ratios > 0.05) & (ratios < 2)], like.numel() // inputs)
    return chosen.reshape(len(like), -1)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The file, and its twin in f32."""
    folder = tmp_path_factory.mktemp("blocks")
    save(llama(hidden_size=256, intermediate_size=768), folder)
    keys, tensors = contents(Reference(folder).model, folder)
    generator = np.random.default_rng(0)
    matrices = [name for name, values in tensors.items() if values.dim() == 2]
    kinds = zip(matrices, itertools.cycle(Type[name] for name in NAMES.split()))
    blocks = {name: (random_blocks(kind, tensors[name], generator), kind) for name, kind in kinds}
    assert len({kind for _, kind in blocks.values()}) == len(NAMES.split())
    decoded = {name: torch.tensor(gguf.dequantize(*pair)) for name, pair in blocks.items()}
    return write(folder / "blocks.gguf", keys, tensors | blocks), write(
        folder / "f32.gguf", keys, tensors | decoded
    )


def test_on_every_kernel_path(snug, files):
    expected = snug.generate(files[1], *REQUEST)
    for kernel_path in filter(can_run, KERNEL_PATHS):
        result = snug.under("env", f"SNUG_CPU={kernel_path}").generate(files[0], *REQUEST)
        assert result["tokens"] == expected["tokens"]
        assert result["logprobs"] == pytest.approx(expected["logprobs"], abs=TOLERANCES["f32"])


@pytest.mark.slow
@pytest.mark.usefixtures("gpu")
def test_on_a_gpu_as_they_are(snug, files):
    run = gpus.generate(snug, files[0], *REQUEST)
    assert run.gpus[0]["weights_bytes"] == pytest.approx(files[0].stat().st_size, rel=0.02)
    assert_agrees(snug, files[0], run.result)
    held_bytes, other_bytes = room(run.gpus[0])
    half_bytes = other_bytes + held_bytes // 2
    part = gpus.generate(snug, files[0], *REQUEST, "--overflow", "stream", vram=[half_bytes])
    assert "rest   streamed" in part.log
    assert_agrees(snug, files[0], part.result)
