"""What every kind of pipeline has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from snug._engine import Engine

if TYPE_CHECKING:
    from typing_extensions import Self


class LoadedModel:
    """Any number of threads may call it at once, and their requests run together."""

    task: ClassVar[str]

    def __init__(self, engine: Engine, is_shared: bool) -> None:
        self._engine = engine
        self._is_shared = is_shared

    def status(self) -> dict[str, Any]:
        """Each device's budget and use, the queue, and token counts."""
        return self._engine.status()

    def close(self) -> None:
        """Ends the engine, and so frees its memory. Dropping the last reference does the same."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        status = self._engine.first_status
        uses = (f"{one['name']} {one['planned_bytes'] / 2**20:,.0f} MiB" for one in status["devices"])
        facts = [status["model"], f"context {status['context_tokens']}", *uses]
        return f"<snug {self.task} pipeline: {', '.join(facts)}>"
