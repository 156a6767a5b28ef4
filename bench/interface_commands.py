"""Rows for the commands: start-up and loading, plan, explain, pull and list."""

import contextlib
import functools
import hashlib
import importlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from accelerate import infer_auto_device_map
from huggingface_hub import scan_cache_dir
from safetensors.torch import load_file
from transformers import AutoConfig

from disk import ReadPattern, evict, weight_files
from explain import CAUSE, write_log
from interface_fixtures import ON_CPU, SMALL_SHAPE, Fixtures, shape
from interface_timing import Row, Timer, children_cpu, compare, fastest, own_cpu, require, run, timed, wall
from make_checkpoint import make_checkpoint
from random_weights import skeleton
from sizes import GIB, MIB

_ENGINES = ("snug", "vllm", "sglang", "tgi", "llama.cpp", "transformers")
_PLAN_STATUSES = (0, 3)  # Not fitting is an answer too.
# It prints its own time, which leaves out Python's start and the imports.
_HUB_DOWNLOAD = """
import sys, time
from concurrent.futures import ThreadPoolExecutor
from huggingface_hub import hf_hub_download
start = time.perf_counter()
with ThreadPoolExecutor(8) as pool:
    list(pool.map(lambda name: hf_hub_download(sys.argv[1], name), sys.argv[2:]))
print(time.perf_counter() - start)
"""


def _cold(model: Path, timer: Timer) -> Timer:
    def cold_timer() -> float:
        evict(model)
        return timer()

    return cold_timer


def _copy_tensors(path: Path) -> list[Any]:
    """safetensors only maps the file, so each tensor is copied to have it read."""
    return [tensor.clone() for tensor in load_file(path).values()]


def loading(fixtures: Fixtures) -> Iterator[Row]:
    """From a cold page cache to the first token."""
    experts = {"hidden_size": 64, "moe_intermediate_size": 32, "num_experts": 128, "num_hidden_layers": 48}
    mixture = fixtures.model("mixture", AutoConfig.for_model("qwen3_moe", **SMALL_SHAPE | experts))
    for size, model in {"15 MB": fixtures.small, "1.2 GB": fixtures.large, "18,000 tensors": mixture}.items():
        (weights,) = weight_files(model)
        ours = timed(wall, run, fixtures.snug, "run", model, "Hello", "--max-new-tokens", 1, *ON_CPU)
        if model == mixture:
            peer, theirs = "safetensors", timed(wall, _copy_tensors, weights)
        else:
            peer, theirs = "reading the file", _read_directly(weights)
        yield compare(
            "`run`, to the first token", size, "wall", _cold(model, ours), {peer: _cold(model, theirs)}
        )


def _read_directly(path: Path) -> Timer:
    return lambda: path.stat().st_size / ReadPattern(4, 4 * MIB).bytes_per_second(path)


def _device_map(config: Any) -> None:
    model = skeleton(config)
    model.tie_weights()
    infer_auto_device_map(
        model,
        max_memory={"cpu": 8 * GIB},  # The rest goes to disk. accelerate ignores GPUs that are absent.
        no_split_module_classes=list(model._no_split_modules),
        dtype=torch.bfloat16,
    )


def planning(fixtures: Fixtures) -> Iterator[Row]:
    """No other tool plans for these engines, so the peer of all is one device map for transformers."""
    deepseek = AutoConfig.for_model("deepseek_v3")
    for size, config, gpu in (("Llama-3-8B", shape("llama-3-8b"), "T4"), ("DeepSeek-V3", deepseek, "H200x8")):
        folder = fixtures.folder / size
        config.architectures, config.dtype = [type(skeleton(config)).__name__], torch.bfloat16
        config.save_pretrained(folder)
        (peer_seconds,) = fastest(timed(own_cpu, _device_map, config))
        cases = {f"--engine {engine}": ("--engine", engine, "--gpu", gpu) for engine in _ENGINES}
        cases["--train lora"] = ("--train", "lora", "--gpu", gpu)
        for engine, cloud in (("snug", "sagemaker"), ("vllm", "aws")):
            cases[f"--engine {engine} --cheapest {cloud}"] = ("--engine", engine, "--cheapest", cloud)
        for name, options in cases.items():
            plan = functools.partial(run, fixtures.snug, "plan", folder, *options, statuses=_PLAN_STATUSES)
            (seconds,) = fastest(timed(children_cpu, plan))
            yield Row(f"`plan {name}`", size, "CPU", seconds, "accelerate's device map", peer_seconds)


def explaining(fixtures: Fixtures) -> Iterator[Row]:
    log = fixtures.folder / "server.log"

    def explain() -> None:
        require(
            CAUSE.encode() in run(fixtures.snug, "explain", log, "--offline"), "the failure was not found"
        )

    grep = timed(children_cpu, run, "grep", "-ciE", "error|out of memory|killed", log)
    for size, size_bytes in {"20 kB": 20_000, "100 MB": 100_000_000}.items():
        write_log(log, size_bytes)
        yield compare("`explain`", size, "CPU", timed(children_cpu, explain), {"grep": grep})


def _pull(fixtures: Fixtures, size: str, model: Path) -> Row:
    files = {path.name: path.read_bytes() for path in model.iterdir()}
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "e2e"))
    mock = importlib.import_module("mock_hub")
    home = fixtures.folder / "pulled"
    with contextlib.closing(mock.MockHub(files)) as hub:
        hub.etag = functools.cache(hub.etag)  # Or the mock would hash a file for each request.
        for name in files:
            hub.etag(name, hub.commit)
        env = ("env", "HF_HUB_OFFLINE=0", f"HF_ENDPOINT={hub.url}", f"HF_HOME={home}")

        def checked(timer: Timer) -> Timer:
            def checked_timer() -> float:
                seconds = timer()
                pulled = {path.name: path.stat().st_size for path in home.glob("hub/*/snapshots/*/*")}
                require(pulled == {name: len(data) for name, data in files.items()}, f"only {pulled} arrived")
                shutil.rmtree(home)
                return seconds

            return checked_timer

        ours = checked(timed(wall, run, *env, fixtures.snug, "pull", mock.MODEL))
        theirs = checked(lambda: float(run(*env, sys.executable, "-c", _HUB_DOWNLOAD, mock.MODEL, *files)))
        return compare("`pull`, over loopback", size, "wall", ours, {"huggingface_hub": theirs})


def pulling(fixtures: Fixtures) -> Iterator[Row]:
    yield _pull(fixtures, "15 MB", fixtures.small)
    config = AutoConfig.for_model("llama", **SMALL_SHAPE | {"intermediate_size": 64_000})
    make_checkpoint(config, fixtures.folder / "sharded", tokenizer=True, shard_bytes=110 * MIB)
    yield _pull(fixtures, "400 MB in 4 shards", fixtures.folder / "sharded")


def _fill_cache(cache: Path, models: int) -> None:
    commit = "c" * 40
    for number in range(models):
        top = cache / f"models--acme--model-{number}"
        for part in ("blobs", "refs", f"snapshots/{commit}"):
            (top / part).mkdir(parents=True)
        (top / "refs" / "main").write_text(commit)
        for name in ("config.json", "tokenizer.json", *(f"model-{i}.safetensors" for i in range(8))):
            blob = hashlib.sha256(name.encode()).hexdigest()
            (top / "blobs" / blob).write_text(name)
            (top / "snapshots" / commit / name).symlink_to(f"../../blobs/{blob}")


def listing(fixtures: Fixtures) -> Iterator[Row]:
    for models in (5, 300):
        cache = fixtures.folder / f"cache-of-{models}"
        _fill_cache(cache, models)
        command = ("env", f"HF_HUB_CACHE={cache}", fixtures.snug, "list")
        require(
            run(*command).count(b"acme/") == models == len(scan_cache_dir(cache).repos), "a model is missing"
        )
        peer = {"huggingface_hub": timed(own_cpu, scan_cache_dir, cache)}
        yield compare("`list`", f"{models} models", "CPU", timed(children_cpu, run, *command), peer)
