"""The program under ThreadSanitizer, which `scripts/check-all threads` builds."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from program import HANG_SECONDS, Snug
from serving import serve
from sizes import MIB
from soak import soak
from tiny_models import prompt

PROGRAM = os.environ.get("SNUG_THREADS_BIN")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PROGRAM, reason="'scripts/check-all threads' runs it")]
# Older sanitizers fail under newer kernels' wider address randomisation.
SANITIZED = Snug(PROGRAM, ("setarch", "-R"))


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("larger-llama", ("--speculate", "self")),
        ("larger-gptq-act-order", ()),
        ("larger-mixture", ()),
        ("larger-deepseek", ()),
        ("larger-t5", ()),
    ],
)
def test_readers_beside_arithmetic(tiny, variant, options):
    request = (tiny(variant, "bf16"), prompt(20), 3, "--threads", 3, *options)
    result = SANITIZED.generate(*request, "--ram", SANITIZED.floor_bytes(*request) + 6 * MIB)
    assert result["memory"]["streamed_bytes_per_pass"] > 0


@pytest.mark.parametrize("variant", ["llama", "qwen3.5-moe"])
def test_a_server_in_a_crowd_that_is_watched_and_then_drained(with_tokenizer, variant):
    command = ["serve", with_tokenizer(variant), "--context", 128, "--concurrency", 4, "--threads", 3]
    floor_bytes = SANITIZED.json(*command, "--port", 0, "--ram", "1MiB", status=3)["error"]["min_ram_bytes"]
    with (
        serve([*SANITIZED.launcher, PROGRAM, *command, "--ram", floor_bytes]) as server,
        ThreadPoolExecutor() as pool,
    ):
        crowd = pool.submit(soak, server, 400, 12)
        schema = {"type": "json", "value": {"properties": {"a": {"type": "integer"}}}}
        while not crowd.done():
            assert server.call("/health").status == 200
            server.call("/generate", {"inputs": "a", "parameters": {"max_new_tokens": 5, "grammar": schema}})
        assert crowd.result().statuses[200] > 300
        with server.send(
            "/v1/completions", {"prompt": "a", "max_tokens": 99, "stream": True}
        ).getresponse() as last:
            server.process.send_signal(signal.SIGTERM)
            assert last.read().endswith(b"[DONE]\n\n")
        assert server.process.wait(HANG_SECONDS) == 0, server.log
