"""The exceptions. Each has the program's own message."""

import signal
from collections.abc import Mapping
from typing import Any


class SnugError(Exception):
    """The base of all that snug raises. If one item of a batch is its cause, `index` says which."""

    index: int | None = None


class BadInputError(SnugError, ValueError):
    """A model, argument or prompt that cannot be used."""


class DoesNotFitError(SnugError):
    """The budget is too small. With `ram=error.min_ram_bytes` the same call works."""

    def __init__(self, message: str, min_ram_bytes: int | None = None) -> None:
        super().__init__(message)
        self.min_ram_bytes = min_ram_bytes


class EngineError(SnugError, RuntimeError):
    """Something failed while running, such as a download or a disk."""


class EngineStoppedError(EngineError):
    """The engine's process ended. Unless the pipeline was closed, its next call starts another."""


def error_from(details: Mapping[str, Any]) -> SnugError:
    """From the `error` of the program's JSON."""
    if details["kind"] == "does_not_fit":
        return DoesNotFitError(details["message"], details.get("min_ram_bytes"))
    return (BadInputError if details["kind"] == "bad_input" else EngineError)(details["message"])


def stopped_error(status: int, last_words: str) -> EngineStoppedError:
    how = f"by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"with status {status}"
    hint = " If memory ran out, pass a smaller `ram`." if status == -signal.SIGKILL else ""
    return EngineStoppedError(f"snug's process ended {how}.{hint}\n{last_words}".rstrip())
