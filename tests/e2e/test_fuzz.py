"""libFuzzer on each of our parsers. `scripts/check-all fuzz` builds it, and keeps what it learns."""

import hashlib
import os
import re
import subprocess
from pathlib import Path

import pytest

from fuzz_seeds import SEEDS, TOOL_TEMPLATE
from scripted import Scripted

FUZZER = os.environ.get("SNUG_FUZZER")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FUZZER, reason="'scripts/check-all fuzz' runs it")]


@pytest.mark.parametrize("target", SEEDS)
def test_no_input_crashes_hangs_or_swells(target, tmp_path):
    kept = Path(os.environ.get("SNUG_FUZZ_FOLDER", tmp_path)) / target
    (kept / "inputs").mkdir(parents=True, exist_ok=True)
    for seed in SEEDS[target](tmp_path):
        (kept / "inputs" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    (kept / "model").mkdir(exist_ok=True)
    Scripted(kept / "model", TOOL_TEMPLATE, [])
    settings = {"SNUG_FUZZ_TARGET": target, "SNUG_FUZZ_MODEL": kept / "model", "TMPDIR": "/dev/shm"}
    settings |= {"HF_HUB_OFFLINE": "1", "HF_HOME": tmp_path}
    limits = ["-timeout=25", "-malloc_limit_mb=256", "-rss_limit_mb=2048", "-max_len=24000"]
    seconds = os.environ.get("SNUG_FUZZ_SECONDS", 600)
    command = [FUZZER, *limits, f"-max_total_time={seconds}", "-close_fd_mask=3", "inputs"]
    with (kept / "log").open("w") as log:
        status = subprocess.call(["setarch", "-R", *command], cwd=kept, env=os.environ | settings, stderr=log)
    printed = (kept / "log").read_text(errors="replace")
    assert status == 0, f"{printed[-4000:]}\nThe input is in {kept}."
    print(target, re.findall(r"#\d+\s+DONE +cov: \d+", printed)[0])
