#!/usr/bin/env python3
"""Checks and times snug's own CUDA kernels on this machine's first GPU, which nothing else may be using.

scripts/bundle puts it beside all that it needs. The steps run in the order given, by default the most
telling first, and stop when the time is up. Exit status 1 means that one failed, missed its target or did
not run.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_check_models import write_llama

_HERE = Path(__file__).resolve().parent
_MIB = 1 << 20
_SMALL, _LARGE = "llama-3.2-1b", "llama-3-8b"
# What stands in for either on the emulator.
_REHEARSED = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "vocab_size": 500,
}


@dataclass(frozen=True)
class Case:
    shape: str
    prompt_tokens: int
    options: tuple[str, ...]
    # Tokens a second on an H100.
    decode_target: int
    prefill_target: int


_CASES = {
    "1b": Case(_SMALL, 512, (), 1000, 72_000),
    "8b": Case(_LARGE, 512, (), 225, 24_700),
    "8b-tight": Case(_LARGE, 512, ("--vram", "14.53GiB", "--threads", "4"), 220, 21_000),
    "8b-long": Case(_LARGE, 8000, (), 200, 24_000),
}


class CheckError(Exception):
    pass


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise CheckError(complaint)


@contextlib.contextmanager
def _vram_in_use() -> Iterator[list[int]]:
    """Gives a list that ends up with the bytes taken meanwhile, every 20 ms."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    idle_mib = int(subprocess.check_output(query))
    samples: list[int] = []
    with tempfile.TemporaryFile() as log, subprocess.Popen([*query, "--loop-ms=20"], stdout=log) as watcher:
        try:
            yield samples
        finally:
            watcher.terminate()
            watcher.wait()
            log.seek(0)
            samples += [(int(word) - idle_mib) * _MIB for word in log.read().split()]


class Checker:
    def __init__(self, seconds: float, scratch: Path) -> None:
        self.deadline = time.monotonic() + seconds
        self.scratch = scratch
        self.is_emulated = "emulated" in self.run([_HERE / "bin/snug", "--version"])

    def run(self, command: Sequence[object], **variables: str) -> str:
        libraries = [str(_HERE / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        # The same GPU that nvidia-smi calls 0.
        first = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "0"}
        own = {"SNUG_BACKEND": "cuda", "LD_LIBRARY_PATH": ":".join(libraries), **first, **variables}
        result = subprocess.run(
            [str(word) for word in command],
            env={**os.environ, **own},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=max(self.deadline - time.monotonic(), 0.1),
        )
        _require(
            result.returncode == 0, f"status {result.returncode}\n{(result.stdout + result.stderr)[-4000:]}"
        )
        return result.stdout

    def snug(self, *words: object, **variables: str) -> Any:
        result = json.loads(self.run([_HERE / "bin/snug", *words, "--device", "gpu", "--json"], **variables))
        memory = result["memory"]
        _require([gpu["kernels"] for gpu in memory["gpus"]] == ["snug"], "snug's own kernels were not used")
        _require(memory["kv_cache_bytes"] == 0, "the model is not whole on the GPU")
        return result

    def config_of(self, shape: str) -> Path:
        config = json.loads((_HERE / f"{shape}.json").read_text())
        path = self.scratch / f"{shape}.json"
        path.write_text(json.dumps(config | _REHEARSED if self.is_emulated else config))
        return path

    def self_test(self) -> None:
        gpus = json.loads(self.run([_HERE / "bin/snug", "devices", "--json"]))["gpus"]
        _require(bool(gpus) and gpus[0]["usable"], f"no GPU can be used: {gpus}")
        print(f"{gpus[0]['name']}: {gpus[0]['free_bytes'] // _MIB} MiB free")

    def answers(self) -> None:
        for folder in sorted((_HERE / "tiny").iterdir()):
            expected = json.loads((folder / "answer.json").read_text())
            request = ["--token-ids", ",".join(map(str, expected["prompt"])), "--temperature", 0]
            request += ["--max-new-tokens", len(expected["tokens"]), "--ignore-eos"]
            for path in ("90", "75") if "bf16" in folder.name else ("90",):
                found = self.snug("run", folder, *request, SNUG_CUDA_PATH=path)
                error = 0.0
                for step, row in enumerate(expected["rows"]):
                    token = found["tokens"][step]
                    error = max(error, abs(found["logprobs"][step] - row[token]), max(row) - row[token])
                    if token != expected["tokens"][step]:  # A near tie: the later rows no longer apply.
                        break
                print(f"{folder.name}, path {path}: {error:.5f} from transformers")
                _require(error <= expected["tolerance"], f"the tolerance is {expected['tolerance']}")

    def unit_tests(self) -> None:
        print(self.run([_HERE / "bin/cuda_test", "--gtest_brief=1"]).splitlines()[-1])

    def sanitizer(self) -> None:
        if (packed := _HERE / "sanitizer.tar.gz").exists():
            self.run(["tar", "-xzf", packed, "-C", self.scratch])
        own = self.scratch / "compute-sanitizer"
        tool = shutil.which("compute-sanitizer") or (own if own.exists() else None)
        _require(self.is_emulated or tool is not None, "there is no compute-sanitizer")
        tests = [_HERE / "bin/cuda_test", "--gtest_brief=1", "--gtest_filter=*UsualHeads:*BreaksTies*"]
        for kind in ("memcheck", "synccheck", "racecheck"):
            launcher = [] if self.is_emulated else [tool, "--tool", kind, "--error-exitcode", 1]
            print(f"{kind}: {self.run([*launcher, *tests]).splitlines()[-1]}")

    def bench(self, case: Case) -> None:
        folder = self.scratch / case.shape
        if not folder.exists():
            write_llama(json.loads(self.config_of(case.shape).read_text()), folder)
        prompt_tokens, new_tokens = (
            (case.prompt_tokens // 16, 4) if self.is_emulated else (case.prompt_tokens, 128)
        )
        sizes = ["--prompt-tokens", prompt_tokens, "--new-tokens", new_tokens, "--speculate", "off"]
        with contextlib.nullcontext([0]) if self.is_emulated else _vram_in_use() as samples:
            result = self.snug("bench", folder, *sizes, *case.options)
        memory, share = result["memory"], result["memory"]["gpus"][0]
        used = share["peak_bytes"] if self.is_emulated else max(samples)
        planned = share["planned_bytes"]
        decode, prefill = (result[phase]["tokens_per_second"] for phase in ("decode", "prefill"))
        print(f"VRAM {used // _MIB} MiB, planned {planned // _MIB}, budget {share['budget_bytes'] // _MIB}")
        print(f"RAM {memory['ram_peak_bytes'] // _MIB} MiB, planned {memory['ram_planned_bytes'] // _MIB}")
        for phase, rate in (("decode", decode), ("prefill", prefill)):
            print(
                f"{phase} {rate:.0f} tokens/s, the GPU alone {result[phase]['limit_tokens_per_second']:.0f}"
            )
        _require(used <= share["budget_bytes"], "VRAM is over the budget")
        _require(abs(used - planned) <= max(planned // 50, 64 * _MIB), "VRAM is not what was planned")
        _require(
            self.is_emulated or memory["ram_peak_bytes"] <= memory["ram_planned_bytes"],
            "RAM is over the plan",
        )
        if "H100" in share["name"]:
            is_met = decode >= case.decode_target and prefill >= case.prefill_target
            _require(is_met, f"the targets are {case.decode_target} and {case.prefill_target}")

    def tiles(self) -> None:
        for shape in (_LARGE, _SMALL):
            print(shape, self.run([_HERE / "bin/cuda_tiles", self.config_of(shape)]), sep="\n")


def _bench_of(case: Case) -> Callable[[Checker], None]:
    return lambda checker: checker.bench(case)


_STEPS: dict[str, Callable[[Checker], None]] = {
    "self-test": Checker.self_test,
    "answers": Checker.answers,
    "unit-tests": Checker.unit_tests,
    **{name: _bench_of(case) for name, case in _CASES.items()},
    "sanitizer": Checker.sanitizer,
    "tiles": Checker.tiles,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(_STEPS))
    parser.add_argument("--seconds", type=float, default=450, help="for all the steps (default: 450)")
    parser.add_argument(
        "--scratch", type=Path, help="a folder with room for 19 GB (default: the temporary one)"
    )
    args = parser.parse_args()
    if unknown := set(args.steps) - set(_STEPS):
        parser.error(f"no such step: {', '.join(sorted(unknown))}")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    outcomes = {}
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        checker = Checker(args.seconds, Path(scratch))
        for name in args.steps or _STEPS:
            start = time.monotonic()
            if start >= checker.deadline:
                outcomes[name] = "NOT RUN: the time was up"
                continue
            print(f"==> {name}")
            try:
                _STEPS[name](checker)
                outcomes[name] = "passed"
            except (CheckError, OSError, subprocess.SubprocessError) as error:
                outcomes[name] = f"FAILED: {str(error).splitlines()[0]}"
                print(error)
            print(f"{outcomes[name]} ({time.monotonic() - start:.0f} s)")
    print("\nRehearsed on the emulator, whose speeds mean nothing." if checker.is_emulated else "")
    print("\n".join(f"{name:<11} {outcome}" for name, outcome in outcomes.items()))
    return int(any(outcome != "passed" for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
