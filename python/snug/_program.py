"""Finds the program, and runs its commands."""

import importlib.util
import json
import logging
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from snug._errors import EngineError, error_from, stopped_error
from snug._forking import no_fork

logger = logging.getLogger("snug")

_PACKAGE = Path(__file__).resolve().parent
_SIZES = {"ram", "vram", "disk", "max_memory"}


def installed_version() -> str:
    # importlib.metadata would double the time that the command takes to start.
    records = _PACKAGE.parent.glob("snug_llm-*.dist-info")
    return next((record.stem.partition("-")[2] for record in records), "unknown")


def find_program() -> Path:
    """The one in this package or, in a checkout, the one that SNUG_BIN names or scripts/build made."""
    packaged = _PACKAGE / "bin" / "snug"
    path = packaged if packaged.exists() else Path(os.environ.get("SNUG_BIN", _PACKAGE / "../../build/snug"))
    if not path.is_file() or not os.access(path, os.X_OK):
        raise EngineError(
            f"snug's program, {path}, is missing or cannot be run. Install the package again or, in a "
            "checkout, run scripts/build."
        )
    return path


def program_environment() -> dict[str, str]:
    """Ours, with NVIDIA's libraries wherever pip has put them."""
    environment = dict(os.environ)
    nvidia = (_PACKAGE / "lib/snug/libggml-cuda.so").exists() and importlib.util.find_spec("nvidia")
    if nvidia:
        roots = nvidia.submodule_search_locations or []
        folders = [f"{root}/{name}/lib" for root in roots for name in ("cublas", "cuda_runtime")]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))
    return environment


def as_flags(options: Mapping[str, object]) -> list[str]:
    """{"max_memory": 5, "serve": True, "tp": None} gives --max-memory=5B --serve."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            items = value if isinstance(value, list | tuple) else [value]
            is_size = name in _SIZES
            words = (f"{item}B" if is_size and isinstance(item, int) else str(item) for item in items)
            flags.append(f"{flag}={','.join(words)}")
    return flags


def log_line(line: str) -> None:
    """Passes on a line of the program's log. Its errors are left to the exception."""
    if line.startswith("snug: warning:"):
        logger.warning("%s", line)
    elif not line.startswith("snug: error:"):
        logger.info("%s", line)


def _run(arguments: Sequence[str], stdin: bytes) -> tuple[int, bytes, bytes]:
    # The input is no pipe, whose end would never come while another thread's fork held it open.
    with tempfile.TemporaryFile() as source:
        source.write(stdin)
        source.seek(0)
        with no_fork:
            process = subprocess.Popen(
                [find_program(), *arguments],
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=program_environment(),
            )
    with process:
        try:
            printed, complaints = process.communicate()
        finally:
            process.kill()
    return process.returncode, printed, complaints


def run_json(arguments: Sequence[str], stdin: bytes = b"") -> dict[str, Any]:
    """What a command prints under --json. A plan that does not fit is a result, and no error."""
    status, printed, log = _run([arguments[0], "--json", *arguments[1:]], stdin)
    complaints = log.decode(errors="replace")
    for line in complaints.splitlines():
        log_line(line)
    try:
        result: dict[str, Any] = json.loads(printed)
    except ValueError:
        raise stopped_error(status, complaints) from None
    if "error" in result and "verdict" not in result:
        raise error_from(result["error"])
    return result
