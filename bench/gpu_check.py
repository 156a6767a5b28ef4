#!/usr/bin/env python3
"""Checks and times snug's own CUDA kernels on this machine's first GPU, which nothing else may be using.

scripts/bundle puts it beside all that it needs. Steps, or groups of them, run in the order given, by
default the group `basics`, and stop when the time is up. Exit status 1 means that one failed, missed its
target or did not run.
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
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gpu_check_cases as cases
from gpu_check_models import write_model
from serve_load import RECORDS, completion, percentile, run_load
from serving import serve

_HERE = Path(__file__).resolve().parent
_MIB = 1 << 20
# What stands in for any shape on the emulator.
_REHEARSED = {
    "hidden_size": 256,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 300,
}
_REHEARSED_MIXTURE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}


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
        self.written: dict[tuple[str, str], Path] = {}

    @staticmethod
    def variables() -> dict[str, str]:
        libraries = [str(_HERE / "lib"), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        # The same GPU that nvidia-smi calls 0.
        first = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "0"}
        return {"SNUG_BACKEND": "cuda", "LD_LIBRARY_PATH": ":".join(libraries), **first}

    def run(self, command: Sequence[object], **variables: str) -> str:
        result = subprocess.run(
            [str(word) for word in command],
            env={**os.environ, **self.variables(), **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=max(self.deadline - time.monotonic(), 0.1),
        )
        _require(
            result.returncode == 0, f"status {result.returncode}\n{(result.stdout + result.stderr)[-4000:]}"
        )
        return result.stdout

    def snug(self, *words: object, gpus: int = 1, **variables: str) -> Any:
        if gpus > 1 and self.is_emulated:
            words += ("--vram", ",".join(["1GiB"] * gpus))
        elif gpus > 1:
            variables["SNUG_CUDA_STAND_IN"] = str(gpus)
        result = json.loads(self.run([_HERE / "bin/snug", *words, "--device", "gpu", "--json"], **variables))
        memory = result["memory"]
        _require({gpu["kernels"] for gpu in memory["gpus"]} == {"snug"}, "snug's own kernels were not used")
        _require(memory["gpu_bits_guaranteed"], "the GPU does not do all the products")
        return result

    def first_gpu(self) -> Any:
        gpus = json.loads(self.run([_HERE / "bin/snug", "devices", "--json"]))["gpus"]
        _require(bool(gpus) and gpus[0]["usable"], f"no GPU can be used: {gpus}")
        return gpus[0]

    def config_of(self, shape: str) -> Any:
        config = json.loads((_HERE / f"{shape}.json").read_text())
        if shape == cases.MIXTURE:
            config |= cases.MIXTURE_SIZES | (_REHEARSED_MIXTURE if self.is_emulated else {})
        return config | _REHEARSED if self.is_emulated else config

    def model(self, shape: str, form: str = "bf16") -> Path:
        """It takes the last one's place on the disk."""
        if (shape, form) not in self.written:
            folder = self.scratch / "model"
            shutil.rmtree(folder, ignore_errors=True)
            self.written = {}
            self.written[shape, form] = write_model(self.config_of(shape), form, folder)
        return self.written[shape, form]

    def require_on_h100(self, what: str, figure: float, target: float) -> None:
        if figure < target and not self.is_emulated and "H100" in self.first_gpu()["name"]:
            raise CheckError(f"the target for {what} is {target}")

    def self_test(self) -> None:
        gpu = self.first_gpu()
        print(f"{gpu['name']}: {gpu['free_bytes'] // _MIB} MiB free")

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

    def same_bits(self) -> None:
        request = ["run", self.model(cases.SMALL), "--temperature", 0, "--ignore-eos"]
        request += ["--token-ids", ",".join(map(str, range(12 if self.is_emulated else 300)))]
        request += ["--max-new-tokens", 3 if self.is_emulated else 48]
        whole = self.snug(*request, "--speculate", "off")
        share = whole["memory"]["gpus"][0]
        ways: list[tuple[list[object], int]] = [(["--speculate", "self"], 1)]
        for lacking in (0.2, 0.6):
            vram = share["planned_bytes"] - int(lacking * share["weights_bytes"])
            ways += [(["--vram", vram, "--speculate", method], 1) for method in ("off", "self")]
        ways += [(["--tp", count, "--speculate", "off"], count) for count in (2, 3)]
        for options, gpus in ways:
            found = self.snug(*request, *options, gpus=gpus)
            is_same = all(found[key] == whole[key] for key in ("tokens", "logprobs"))
            print(*options, "gives the same bits" if is_same else "DIFFERS")
            _require(is_same, "the bits differ")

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

    def check_memory(self, memory: Any, used: int) -> None:
        share = memory["gpus"][0]
        planned = share["planned_bytes"]
        print(f"VRAM {used // _MIB} MiB, planned {planned // _MIB}, budget {share['budget_bytes'] // _MIB}")
        print(f"RAM {memory['ram_peak_bytes'] // _MIB} MiB, planned {memory['ram_planned_bytes'] // _MIB}")
        _require(used <= share["budget_bytes"], "VRAM is over the budget")
        _require(abs(used - planned) <= max(planned // 50, 64 * _MIB), "VRAM is not what was planned")
        _require(
            self.is_emulated or memory["ram_peak_bytes"] <= memory["ram_planned_bytes"],
            "RAM is over the plan",
        )

    def bench(self, case: cases.Bench) -> None:
        prompt_tokens, new_tokens = (
            (case.prompt_tokens // 128, 4) if self.is_emulated else (case.prompt_tokens, 128)
        )
        words = ["bench", self.model(case.shape, case.form), "--speculate", "self" if case.drafts else "off"]
        words += ["--prompt-tokens", prompt_tokens, "--new-tokens", new_tokens, *case.options]
        with contextlib.nullcontext([0]) if self.is_emulated else _vram_in_use() as samples:
            result = self.snug(*words, gpus=case.gpus)
        memory, share = result["memory"], result["memory"]["gpus"][0]
        rates = {phase: result[phase]["tokens_per_second"] for phase in ("decode", "prefill")}
        for phase, rate in rates.items():
            print(
                f"{phase} {rate:.1f} tokens/s, the GPU alone {result[phase]['limit_tokens_per_second']:.1f}"
            )
        if case.drafts:
            rates["decode"] = _estimate_with_draft(result["speculation"])
        if cache := share.get("expert_cache"):
            print(f"with random routers, {cache['decoding_hit_rate']:.0%} of decoding's experts were in VRAM")
        # Stand-ins share one context, which each of their plans counts.
        if case.gpus == 1:
            self.check_memory(memory, share["peak_bytes"] if self.is_emulated else max(samples))
        if case.link_share_target and (link := self.first_gpu()["link_bytes_per_second"]):
            moved = share["link_bytes_per_pass"] * rates["decode"]
            print(f"decoding reads {moved / 1e9:.1f} GB/s over a link of {link / 1e9:.1f}")
            self.require_on_h100("the link's use", moved / link, case.link_share_target)
        self.require_on_h100("decode", rates["decode"], case.decode_target)
        self.require_on_h100("prefill", rates["prefill"], case.prefill_target)

    def crowd(self, case: cases.Crowd) -> None:
        clients, tokens, seconds = (2, 3, 2) if self.is_emulated else (case.clients, 128, 16)
        command = [_HERE / "bin/snug", "serve", self.model(cases.LARGE), "--device", "gpu", *case.options]
        with serve([*command, "--concurrency", clients], self.variables()) as server:

            def rate_with(fields: Mapping[str, object]) -> float:
                load = run_load(
                    server, lambda: {**completion(tokens, tokens, 256), **fields}, seconds, clients
                )
                print(
                    f"{load.tokens_per_second:.0f} tokens/s; {load.overlapped_share:.0%} of passes overlapped"
                )
                for name, waits in (
                    ("the first token", load.first_token_seconds),
                    ("the next", load.gap_seconds),
                ):
                    median, slow = (1000 * percentile(waits, share) for share in (0.5, 0.99))
                    print(f"  to {name}: median {median:.1f} ms, 99th percentile {slow:.1f} ms")
                return load.tokens_per_second

            rate = rate_with({})
            if case.schema_share_target:
                print("with a schema:")
                wanted = {"type": "json_schema", "json_schema": {"name": "records", "schema": RECORDS}}
                target = round(case.schema_share_target * rate)
                self.require_on_h100("schemas", rate_with({"response_format": wanted}), target)
        self.require_on_h100("the clients", rate, case.target)

    def tiles(self) -> None:
        for shape in (cases.LARGE, cases.SMALL):
            path = self.scratch / "config.json"
            path.write_text(json.dumps(self.config_of(shape)))
            print(shape, self.run([_HERE / "bin/cuda_tiles", path]), sep="\n")


def _estimate_with_draft(times: Any) -> float:
    _require("draft_tokens" in times, "there is no draft")
    bits, guesses = times["draft_bits"], times["draft_tokens"]
    draft, check = times["draft_pass_seconds"], times["verify_pass_seconds"]
    chance = next(chance for least, chance in cases.ACCEPTANCE.items() if bits >= least)
    rate = float(sum(chance**count for count in range(guesses + 1)) / (guesses * draft + check))
    print(f"{guesses} drafts at {bits} bits take {1e3 * draft:.2f} ms each, the check {1e3 * check:.2f} ms")
    print(f"ESTIMATE for a trained model, if {chance:.1%} of guesses are right: {rate:.0f} tokens/s")
    return rate


_Steps = dict[str, Callable[[Checker], None]]


def _benches(table: Mapping[str, cases.Bench]) -> _Steps:
    return {name: partial(Checker.bench, case=case) for name, case in table.items()}


_GROUPS: dict[str, _Steps] = {
    "basics": {
        "self-test": Checker.self_test,
        "answers": Checker.answers,
        "unit-tests": Checker.unit_tests,
        "same-bits": Checker.same_bits,
        **_benches(cases.RESIDENT),
        "sanitizer": Checker.sanitizer,
        "tiles": Checker.tiles,
    },
    "overflow": _benches(cases.OVERFLOW),
    "clients": {name: partial(Checker.crowd, case=case) for name, case in cases.CROWDS.items()},
    "teams": _benches(cases.TEAMS),
    "formats": _benches(cases.FORMATS),
    "experts": _benches(cases.EXPERTS),
}
_STEPS = {name: step for group in _GROUPS.values() for name, step in group.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    listing = "; ".join(f"{name}: {', '.join(group)}" for name, group in _GROUPS.items())
    parser.add_argument("steps", nargs="*", metavar="STEP", help=listing)
    parser.add_argument("--seconds", type=float, default=450, help="for all the steps (default: 450)")
    parser.add_argument(
        "--scratch", type=Path, help="a folder with room for 19 GB (default: the temporary one)"
    )
    args = parser.parse_args()
    if unknown := set(args.steps) - set(_STEPS) - set(_GROUPS):
        parser.error(f"no such step: {', '.join(sorted(unknown))}")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    outcomes = {}
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        checker = Checker(args.seconds, Path(scratch))
        for name in (step for word in args.steps or ["basics"] for step in _GROUPS.get(word, [word])):
            start = time.monotonic()
            if start >= checker.deadline:
                outcomes[name] = "NOT RUN: the time was up"
                continue
            print(f"==> {name}")
            try:
                _STEPS[name](checker)
                outcomes[name] = "passed"
            except (CheckError, OSError, RuntimeError, subprocess.SubprocessError) as error:
                outcomes[name] = f"FAILED: {str(error).splitlines()[0]}"
                print(error)
            print(f"{outcomes[name]} ({time.monotonic() - start:.0f} s)")
    print("\nRehearsed on the emulator, whose speeds mean nothing." if checker.is_emulated else "")
    print("\n".join(f"{name:<11} {outcome}" for name, outcome in outcomes.items()))
    return int(any(outcome != "passed" for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
