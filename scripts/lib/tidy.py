"""Runs clang-tidy on every file of a build, except those that have passed before exactly as they are.

A pass is remembered under a hash of clang-tidy's version and settings, the flags, and every file that the
preprocessor reads. The checkout's own path is left out, so a fresh clone elsewhere starts warm. As in
ccache's direct mode, the list of those files is remembered too, so an unchanged file is not preprocessed.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

_REPOSITORY = Path(__file__).resolve().parents[2]
_ANY_CHECKOUT = "<checkout>"
# The flags were chosen for GCC, whose own stable_sort calls a function that it has deprecated.
_OPTIONS = ["--quiet", "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-deprecated-declarations"]


@functools.cache
def _file_digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:  # A remembered header may be gone.
        return ""


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\0".join(parts).replace(str(_REPOSITORY), "").encode()).hexdigest()


@dataclass(frozen=True)
class Unit:
    source: Path
    folder: Path
    command: list[str]

    def list_includes(self) -> list[str] | None:
        """The source and all that it includes; None if it does not preprocess."""
        output_at = self.command.index("-o")
        command = [*self.command[:output_at], *self.command[output_at + 2 :], "-M"]
        rule = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if rule.returncode != 0:
            return None
        words = re.findall(r"(?:\\.|[^\s\\])+", rule.stdout.partition(": ")[2])
        return [str(self.folder / re.sub(r"\\(.)", r"\1", word).replace("$$", "$")) for word in words]

    def key(self, version: str, includes: list[str]) -> str:
        settings = [str(path) for above in self.source.parents if (path := above / ".clang-tidy").exists()]
        inputs = (f"{path} {_file_digest(path)}" for path in includes + settings)
        return _digest([version, *_OPTIONS, *self.command, *inputs])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of compile_commands.json")
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    args = parser.parse_args()

    args.cache.mkdir(parents=True, exist_ok=True)
    # The other lines name this machine's processor.
    banner = subprocess.check_output([args.clang_tidy, "--version"], text=True)
    version = "".join(line for line in banner.splitlines() if "version" in line)
    entries = json.loads((args.build / "compile_commands.json").read_text())
    units = [Unit(Path(e["file"]), Path(e["directory"]), shlex.split(e["command"])) for e in entries]

    def check(unit: Unit) -> str:
        # A list that is out of date or cut short gives a key that has never passed.
        listed = args.cache / f"{_digest(unit.command)}.includes"
        if listed.exists():
            remembered = listed.read_text().replace(_ANY_CHECKOUT, str(_REPOSITORY)).splitlines()
            if (args.cache / unit.key(version, remembered)).exists():
                return "unchanged"
        key = None
        if includes := unit.list_includes():
            listed.write_text("\n".join(includes).replace(str(_REPOSITORY), _ANY_CHECKOUT))
            key = unit.key(version, includes)
            if (args.cache / key).exists():
                return "unchanged"
        command = [args.clang_tidy, "-p", args.build, *_OPTIONS, unit.source]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(f"{unit.source}:\n{result.stdout}{result.stderr}", end="", flush=True)
            return "failed"
        if key:
            (args.cache / key).touch()
        return "passed"

    with ThreadPoolExecutor(args.jobs) as workers:
        outcomes = list(workers.map(check, units))
    print(", ".join(f"{outcomes.count(name)} {name}" for name in ("unchanged", "passed", "failed")))
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
