"""HTTP over an engine's Unix socket."""

import contextlib
import http.client
import json
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from snug._errors import BadInputError, EngineError


class NotReadyError(Exception):
    """Nothing listens there, or the engine is loading or has no room for another request."""


class CutOffError(Exception):
    """The engine went away during a request."""


@contextlib.contextmanager
def _response(socket_path: Path, route: str, body: bytes | None) -> Iterator[http.client.HTTPResponse]:
    with contextlib.closing(http.client.HTTPConnection("snug")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(None)  # Whatever default the application has set: a prompt may take long.
        try:
            connection.sock.connect(str(socket_path))
        except (ConnectionError, FileNotFoundError):
            raise NotReadyError from None
        try:
            # A body that is too large is refused before its end, and the refusal says why.
            with contextlib.suppress(ConnectionError):
                connection.request("GET" if body is None else "POST", route, body)
            with connection.getresponse() as response:
                if response.status in (429, 503):
                    raise NotReadyError
                if response.status != 200:
                    kind = BadInputError if response.status < 500 else EngineError
                    error = json.load(response)["error"]
                    raise kind(error["message"] if isinstance(error, dict) else error)
                yield response
        except (ConnectionError, http.client.HTTPException):
            raise CutOffError from None


def is_listening(socket_path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as caller:
        return caller.connect_ex(str(socket_path)) == 0


def get_status(socket_path: Path) -> dict[str, Any]:
    with _response(socket_path, "/status", None) as response:
        status: dict[str, Any] = json.load(response)
        return status


def post_json(socket_path: Path, route: str, body: bytes) -> dict[str, Any]:
    with _response(socket_path, route, body) as response:
        answer: dict[str, Any] = json.load(response)
        return answer


def post_events(socket_path: Path, body: bytes) -> Iterator[dict[str, Any]]:
    """Closing the iterator closes the connection, which cancels the request."""
    with _response(socket_path, "/pipeline", body) as response:
        for line in response:
            if line == b"data: [DONE]\n":
                return
            if line.startswith(b"data: ") and line.endswith(b"\n"):
                event = json.loads(line[6:])
                if "error" in event:
                    raise EngineError(event["error"])
                yield event
    raise CutOffError
