"""snug and llama.cpp's own programs, which come with ggml, on the same GGUF files."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from gguf_files import VARIANTS, contents, write
from reference import Reference
from synthetic_tokenizer import write_tokenizer
from test_gguf import reference_for
from test_gguf_tokenizers import write_gpt2_vocabulary
from tiny_models import VOCAB_SIZE

pytestmark = pytest.mark.slow
ROOT = Path(__file__).resolve().parents[2]
TEXT = ROOT / "LICENSE"
# llama.cpp heeds neither YaRN's finer settings nor Phi-3's window, and needs a DeltaNet's heads to be square.
UNLIKE = ["llama-yarn-betas", "llama-yarn-mscale", "gpt-oss", "phi3", "qwen3.5"]
SPLITS = [
    *("gpt-2", "smollm", "llama-bpe", "dbrx", "qwen2", "qwen35", "tekken", "gpt-4o", "deepseek-v3"),
    *("deepseek-llm", "deepseek-coder", "bloom", "viking", "falcon", "default"),
]


def llama_cpp(name, *args):
    program = Path(os.environ.get("SNUG_GGML", "")) / "bin" / f"llama-{name}"
    if not program.exists():
        pytest.skip("SNUG_GGML does not lead to llama.cpp's programs")
    no_gpu = os.environ | {"GGML_VK_VISIBLE_DEVICES": ""}
    return subprocess.run([program, *map(str, args)], env=no_gpu, check=True, capture_output=True, text=True)


def both_perplexities(snug, path, window, windows):
    options = ("-m", path, "-f", TEXT, "-c", window, "-b", window, "--chunks", windows, "-t", 1)
    # On a busy machine it may exit before its log is written.
    tries = (re.search(r"PPL = ([0-9.]+) ", llama_cpp("perplexity", *options).stderr) for _ in range(20))
    ours = snug.json(
        "perplexity", path, TEXT, "--context", window, "--max-windows", windows, "--device", "cpu"
    )
    return ours["perplexity"], float(next(filter(None, tries))[1])


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name not in UNLIKE and "t5" not in name])
def test_a_file_means_the_same_to_both(snug, tmp_path, variant):
    reference = reference_for(variant, tmp_path)
    write_tokenizer(tmp_path, VOCAB_SIZE)
    path = write(tmp_path / "m.gguf", *contents(reference.model, tmp_path))
    ours, theirs = both_perplexities(snug, path, 256, 1)
    assert ours == pytest.approx(theirs, rel=0.005)


def test_a_real_model_quantised_by_llama_cpp(snug, smollm2, tmp_path):
    path = tmp_path / "Q4_K_M.gguf"
    llama_cpp(
        "quantize", write(tmp_path / "f32.gguf", *contents(Reference(smollm2).model, smollm2)), path, "Q4_K_M"
    )
    for text in (TEXT, ROOT / "docs" / "architecture.md"):
        theirs = llama_cpp("tokenize", "-m", path, "-f", text, "--ids", "--no-escape").stdout
        assert snug.json("tokenize", path, stdin=text.read_bytes())["tokens"] == json.loads(theirs)
    ours, theirs = both_perplexities(snug, path, 512, 2)
    assert ours == pytest.approx(theirs, rel=0.01)


@pytest.mark.parametrize("kind", SPLITS)
def test_every_way_of_splitting_words(snug, tmp_path, kind):
    path, text = tmp_path / "m.gguf", tmp_path / "text"
    write_gpt2_vocabulary(path, kind)
    awkward = "I'LL pay 1234567,89 (or so)...\r\n\n  camelCaseWords HTTPServer a/b//\n"
    awkward += " naïve 模型です 한국어\t\t$x+=1 |`y`   !"
    text.write_bytes(((ROOT / "docs" / "architecture.md").read_text() + awkward).encode())
    theirs = llama_cpp("tokenize", "-m", path, "-f", text, "--ids", "--no-escape").stdout
    # As an argument, which keeps its CRLF.
    assert snug.json("tokenize", path, text.read_bytes().decode())["tokens"] == json.loads(theirs)
