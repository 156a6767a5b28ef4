"""A Hugging Face Hub on loopback, with a CDN on a second port, that can be told to misbehave."""

import hashlib
import json
import threading
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

MODEL = "acme/tiny"


@dataclass(frozen=True)
class Seen:
    """A request. `name` is the file's, or "listing"."""

    at_cdn: bool
    method: str
    name: str
    range: str | None
    authorization: str | None


def is_lfs(name):
    return name.endswith((".safetensors", ".bin", ".gguf"))


class MockHub:
    """Serves MODEL.

    `faults[name]` spoils the next GETs of a file (or of "listing"), one each: a status, a (status, headers)
    pair, or "cut", "stall", "corrupt", "overlong", "ignore range" or "wrong range".
    """

    def __init__(self, files, tls=None):
        self.commits, self.refs = {}, {}
        self.publish(files)
        self.faults = defaultdict(list)
        self.seen = []
        self.gate_token = None
        self.expired_token = None
        self.most_range_bytes = 2**63  # A longer range gets only its start.
        self.minimal = False  # No listing, redirects or error codes.
        self.claims = defaultdict(dict)  # Headers that replace a file's true ones.
        self.stalled, self.released = threading.Event(), threading.Event()
        self._servers = [self._serve(at_cdn, tls) for at_cdn in (False, True)]
        scheme = "https" if tls else "http"
        self.url = f"{scheme}://127.0.0.1:{self._servers[0].server_port}"
        self.cdn_url = f"{scheme}://localhost:{self._servers[1].server_port}"

    def publish(self, files, ref="main"):
        self.commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[self.commit] = self.files = dict(files)
        self.refs[ref] = self.commit

    def etag(self, name, commit=None):
        content = self.commits[commit or self.commit][name]
        if is_lfs(name):
            return hashlib.sha256(content).hexdigest()
        return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()

    def ranges(self, name):
        """The Range header of each GET that reached the file's bytes."""
        at_cdn = is_lfs(name) and not self.minimal
        return [r.range for r in self.seen if (r.at_cdn, r.method, r.name) == (at_cdn, "GET", name)]

    def close(self):
        self.released.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _serve(self, at_cdn, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.hub, server.at_cdn = self, at_cdn
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        self.hub = self.server.hub
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        parts = [unquote(part) for part in self.path.split("?")[0].split("/")[1:]]
        if parts[:2] == ["api", "models"]:
            self.record("listing")
            self.serve_listing("/".join(parts[2:4]), parts[-1])
        elif parts[0] == "content":
            self.record("/".join(parts[2:]))
            self.serve_content(parts[1], "/".join(parts[2:]))
        elif parts[2:3] == ["resolve"]:
            self.record("/".join(parts[4:]))
            self.resolve("/".join(parts[:2]), parts[3], "/".join(parts[4:]))
        else:
            self.reply(404)

    def record(self, name):
        headers = self.headers["Range"], self.headers["Authorization"]
        self.hub.seen.append(Seen(self.server.at_cdn, self.command, name, *headers))

    def reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if not (self.hub.minimal and name == "X-Error-Code"):
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def find_commit(self, model, revision):
        commit = self.hub.refs.get(revision, revision)
        if self.headers["Authorization"] == f"Bearer {self.hub.expired_token}":
            self.reply(401, {"X-Error-Message": 'User Access Token "laptop" is expired'})
        elif model != MODEL:
            self.reply(401, {"X-Error-Code": "RepoNotFound"})
        elif commit not in self.hub.commits:
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        else:
            return commit
        return None

    def serve_listing(self, model, revision):
        if self.hub.minimal:
            self.reply(404)
        elif commit := self.find_commit(model, revision):
            siblings = [{"rfilename": name} for name in self.hub.commits[commit]]
            listing = {"id": model, "sha": commit, "siblings": siblings, **self.hub.claims["listing"]}
            self.send_bytes("listing", json.dumps(listing).encode(), {})

    def resolve(self, model, revision, name):
        hub = self.hub
        if not (commit := self.find_commit(model, revision)):
            return
        if hub.gate_token and self.headers["Authorization"] != f"Bearer {hub.gate_token}":
            self.reply(403 if self.headers["Authorization"] else 401, {"X-Error-Code": "GatedRepo"})
        elif name not in hub.commits[commit]:
            self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        elif hub.minimal:
            self.serve_content(commit, name)
        else:
            location = f"/content/{commit}/{quote(name)}"
            headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{hub.etag(name, commit)}"'}
            if is_lfs(name):
                headers["X-Linked-Size"] = len(hub.commits[commit][name])
                location = f"{hub.cdn_url}{location}?signature=secret"
            self.reply(
                302 if is_lfs(name) else 307, {**headers, "Location": location, **hub.claims[name]}, b"Go"
            )

    def serve_content(self, commit, name):
        headers = {"X-Repo-Commit": commit, "ETag": f'W/"{self.hub.etag(name, commit)}"'}
        if self.server.at_cdn:
            headers = {"ETag": '"' + "c" * 64 + '"'}
        self.send_bytes(name, self.hub.commits[commit][name], headers)

    def send_bytes(self, name, body, headers):
        hub = self.hub
        fault = hub.faults[name].pop(0) if self.command == "GET" and hub.faults[name] else None
        if isinstance(fault, int | tuple):
            self.reply(*(fault if isinstance(fault, tuple) else (fault, {"Retry-After": 0})), b"Trouble")
            return
        status = 200
        if self.headers["Range"] and fault != "ignore range":
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start, end = 1 if fault == "wrong range" else int(first), int(last or len(body) - 1)
            end = min(end, len(body) - 1, start + hub.most_range_bytes - 1)
            headers["Content-Range"] = f"bytes {start}-{end}/{len(body)}"
            status, body = 206, body[start : end + 1]
        body = {"corrupt": body[::-1], "overlong": body + b"more"}.get(fault, body)
        if fault not in ("cut", "stall"):
            self.reply(status, headers, body)
            return
        self.reply(status, {**headers, "Content-Length": len(body)}, body[: len(body) // 2])
        if fault == "stall":
            hub.stalled.set()
            hub.released.wait()
            self.wfile.write(body[len(body) // 2 :])
        self.close_connection = True
