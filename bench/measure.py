"""One run of one engine: a fresh process in a fresh cgroup, with the model out of the page cache."""

import json
import platform
import random
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from disk import evict
from memory_limit import memory_limit
from sizes import MIB

# Each engine's settings worth trying. The report gives an engine the best of them.
ENGINES: dict[str, list[tuple[str, ...]]] = {
    "snug": [()],
    "llama.cpp": [(), ("--flash-attention",)],
    "transformers": [()],
}
# llama.cpp's repacked copy of the weights cannot be paged out, so under a limit it may do better without.
LIMITED_LLAMA_CPP: list[tuple[str, ...]] = [("--flash-attention",), ("--flash-attention", "--no-repack")]
# A model of random weights repeats itself, which would flatter speculation.
NO_SPECULATION = ("--speculate", "off")
_SHORT_TEXT = "The smallest machine in the room is the one that has to run the model."


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next(
        (line.split(": ", 1)[1] for line in lines if line.startswith("model name")), platform.machine()
    )


def _written_by_children_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock * 512


@dataclass(frozen=True)
class Case:
    name: str
    limit_bytes: int | None
    prompt_length: int
    new_tokens: int
    # Given instead of token ids, so that the tokenizer too must fit in the limit.
    text: str | None = None
    wanders: bool = False  # Each new token is drawn at random.

    @staticmethod
    def under(name: str, limit_bytes: int | None) -> "Case":
        if limit_bytes is None:
            return Case(name, None, 512, 33)
        return Case(name, limit_bytes, 16, 9, _SHORT_TEXT if limit_bytes <= 128 * MIB else None)


@dataclass(frozen=True)
class Run:
    case: Case
    engine: str
    settings: tuple[str, ...]
    cgroup_peak_bytes: int | None
    oom_kills: int
    written_bytes: int
    failure: str | None = None  # If set, the fields below are empty.
    prefill_speed: float = 0.0  # Tokens a second.
    decode_speed: float = 0.0
    tokens: list[int] = field(default_factory=list)
    memory: dict[str, Any] = field(default_factory=dict)  # snug's own account.

    @property
    def is_disk_bound(self) -> bool:
        """Whether snug streams a quarter of the weights. With less, arithmetic may outlast reading."""
        streamed_bytes: int = self.memory.get("streamed_bytes_per_pass", 0)
        resident_bytes: int = self.memory.get("resident_weight_bytes", 0)
        return 3 * streamed_bytes > resident_bytes

    def logged(self) -> "Run":
        result = self.failure or f"prefill {self.prefill_speed:.2f}, decode {self.decode_speed:.2f} tokens/s"
        print(f"{self.case.name}, {' '.join([self.engine, *self.settings])}: {result}", file=sys.stderr)
        return self


@dataclass(frozen=True)
class Bench:
    snug: Path
    model: Path
    gguf: Path
    threads: int
    timeout_seconds: float
    snug_reads_gguf: bool = False
    environment: tuple[str, ...] = ()  # NAME=VALUE, for every engine.

    def run(self, case: Case, engine: str, settings: tuple[str, ...] = ()) -> Run:
        evict(self._path_for(engine))
        if engine == "snug":
            # Or their new access times would count as writes.
            self._execute(["env", str(self.snug), "--version"])
        before_bytes = _written_by_children_bytes()
        # Beside the model, because the usual temporary folder may be in RAM.
        with (
            tempfile.TemporaryDirectory(dir=self.model.parent) as spare,
            memory_limit(case.limit_bytes) as group,
        ):
            command = ["env", *self.environment, *self._command(case, engine, spare), *settings]
            output, failure = self._execute([*group.launcher, *command])
            peak_bytes, oom_kills = group.peak_bytes(), group.oom_kills()
        written_bytes = _written_by_children_bytes() - before_bytes
        common = (case, engine, settings, peak_bytes, oom_kills, written_bytes)
        if failure:
            return Run(*common, failure="killed: out of memory" if oom_kills else failure)
        printed = json.loads(output)
        decoded = len(printed["tokens"]) - 1
        return Run(
            *common,
            prefill_speed=len(printed["prompt_tokens"]) / printed["seconds"]["prefill"],
            decode_speed=decoded / printed["seconds"]["decode"] if decoded else 0.0,
            tokens=printed["tokens"],
            memory=printed.get("memory", {}),
        )

    def _path_for(self, engine: str) -> Path:
        return self.gguf if engine == "llama.cpp" or self.snug_reads_gguf else self.model

    def _execute(self, command: list[str]) -> tuple[str, str | None]:
        try:
            result = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=self.timeout_seconds,
            )
        except subprocess.TimeoutExpired:
            return "", f"not done in {self.timeout_seconds:.0f} s"
        if result.returncode == 0:
            return result.stdout, None
        last_line = (result.stderr.strip() or result.stdout.strip()).rpartition("\n")[2]
        return "", f"exit {result.returncode}: {last_line}"

    def _prompt_tokens(self, case: Case) -> list[int]:
        if case.text:
            return list(Tokenizer.from_file(str(self.model / "tokenizer.json")).encode(case.text).ids)
        vocab_size = json.loads((self.model / "config.json").read_text())["vocab_size"]
        return random.Random(0).choices(range(vocab_size), k=case.prompt_length)

    def _command(self, case: Case, engine: str, offload_folder: str) -> list[str]:
        shared = ["--max-new-tokens", str(case.new_tokens), "--threads", str(self.threads)]
        ids = ["--token-ids", ",".join(map(str, self._prompt_tokens(case)))]
        if engine == "snug":
            prompt = [case.text, "--raw"] if case.text else ids
            choice = [
                "--temperature",
                "100" if case.wanders else "0",
                "--seed",
                "0",
                "--ignore-eos",
                "--json",
            ]
            model = str(self._path_for(engine))
            return [str(self.snug), "run", model, *prompt, *shared, *choice, *NO_SPECULATION]
        peer = [sys.executable, "-B", str(Path(__file__).with_name("peer.py")), engine]
        if engine == "llama.cpp":
            return [*peer, str(self.gguf), *ids, *shared, *(["--wander"] if case.wanders else [])]
        offload = ["--limit-bytes", str(case.limit_bytes or 0), "--offload-folder", offload_folder]
        return [*peer, str(self.model), *ids, *shared, *offload]
