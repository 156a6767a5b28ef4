"""The programs under bench/."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import pytest
import safetensors.torch
import torch
import transformers
from tokenizers import Tokenizer

from ceiling import Ceiling
from lead import Lead, Limit
from make_checkpoint import checkpoint_bytes, make_checkpoint
from measure import Case, Run
from random_weights import DTYPES, model_class, plain_weights, skeleton
from reference import Reference
from replay import INCIDENTS, Trial, targets
from report import Report
from sizes import GIB, MIB
from synthetic_tokenizer import write_tokenizer
from targets import is_limited_to_avx2
from tiny_models import QUANTISED, VARIANTS, prompt

SMALL = {"vocab_size": 301, "num_attention_heads": 4, "num_hidden_layers": 2, "hidden_size": 64}
CONFIGS = {
    "llama": VARIANTS["llama-tied"].config,
    "gpt2": VARIANTS["gpt2"].config,
    "bloom": VARIANTS["bloom"].config,
    "neox": VARIANTS["neox"].config,
    "flan-t5": VARIANTS["t5-v1.1"].config,
    # Its experts are laid out one way in memory and another on disk.
    "mixtral": {"model_type": "mixtral", **SMALL, "intermediate_size": 32, "num_key_value_heads": 2},
}


def shapes(folder):
    files = map(safetensors.torch.load_file, folder.glob("*.safetensors"))
    return {name: (tensor.shape, tensor.dtype) for file in files for name, tensor in file.items()}


@pytest.mark.parametrize(("dtype", "shard_bytes"), [("bf16", GIB), ("f16", GIB), ("f32", 100_000)])
@pytest.mark.parametrize("name", CONFIGS)
def test_a_made_checkpoint_is_what_transformers_would_save(tmp_path, name, dtype, shard_bytes):
    made = tmp_path / "made"
    config = transformers.AutoConfig.for_model(**CONFIGS[name])
    make_checkpoint(config, made, dtype, shard_bytes=shard_bytes)
    assert (made / "model.safetensors.index.json").exists() == (shard_bytes < GIB)
    # transformers keeps some of T5's layers in float32, whatever the file has.
    model = model_class(config).from_pretrained(made, dtype="auto").to(DTYPES[dtype])
    model.save_pretrained(tmp_path / "saved")
    assert shapes(made) == shapes(tmp_path / "saved")
    assert 0.5 < Reference(made).logits(prompt(20), prompt(5)).std() < 2


@pytest.mark.parametrize("shard_bytes", [GIB, 100_000])
def test_made_pytorch_files(snug, tmp_path, shard_bytes):
    config = transformers.AutoConfig.for_model(**VARIANTS["llama-awkward"].config)
    make_checkpoint(config, tmp_path, "f16", file_format="bin", shard_bytes=shard_bytes)
    values = [tensor for path in tmp_path.glob("*.bin") for tensor in torch.load(path).values()]
    assert sum(tensor.nbytes for tensor in values) == checkpoint_bytes(config, "f16")
    assert all((tensor == 0).float().mean() < 0.01 for tensor in values), "a hole was left unfilled"
    Reference(tmp_path).check(snug.generate(tmp_path, prompt(20), 5), "f16")


@pytest.mark.parametrize("variant", ["gptq-sym", "gptq-3-bit-one-group", "gptq-8-bit", "gptq-gpt2", "awq"])
def test_a_made_quantised_checkpoint_is_what_a_packer_would_save(snug, tiny, tmp_path, variant):
    make_checkpoint(transformers.AutoConfig.from_pretrained(tiny(variant, "f16")), tmp_path, "f16")
    assert shapes(tmp_path) == shapes(tiny(variant, "f16"))
    if QUANTISED[variant].packing.sym:
        made, saved = (
            safetensors.torch.load_file(f / "model.safetensors") for f in (tmp_path, tiny(variant, "f16"))
        )
        assert all(made[name].equal(saved[name]) for name in made if name.endswith(("qzeros", "g_idx")))
    assert all(-5 < logprob < -1 for logprob in snug.generate(tmp_path, prompt(20), 5)["logprobs"])


@pytest.mark.parametrize("file_format", ["safetensors", "bin"])
def test_sparse_files_take_no_room(snug, tmp_path, file_format):
    config = transformers.AutoConfig.for_model("llama", **SMALL | {"vocab_size": 200_000})
    size_bytes = make_checkpoint(config, tmp_path, file_format=file_format, sparse=True)
    assert sum(path.stat().st_blocks * 512 for path in tmp_path.iterdir()) < size_bytes / 50
    assert snug.generate(tmp_path, [1], 1)["logprobs"] == [pytest.approx(-math.log(200_000), abs=1e-3)]


@pytest.mark.slow
def test_the_generator_as_a_command(snug, tiny, tmp_path, pytestconfig):
    script = pytestconfig.rootpath / "bench" / "make_checkpoint.py"
    subprocess.run([sys.executable, script, tiny("llama-llama3"), tmp_path, "--tokenizer"], check=True)
    result = snug.json("run", tmp_path, "Hello there", "--temperature", 0, "--max-new-tokens", 8)
    assert result["prompt_tokens"] == transformers.AutoTokenizer.from_pretrained(tmp_path).encode(
        "Hello there"
    )
    Reference(tmp_path).check(result, "bf16")


def test_the_generator_overwrites_nothing(editable):
    with pytest.raises(SystemExit, match="not empty"):
        make_checkpoint(transformers.AutoConfig.for_model(**CONFIGS["llama"]), editable("llama"))


def test_the_generator_checks_the_disk_first(tmp_path):
    with pytest.raises(SystemExit, match="is free"):
        make_checkpoint(transformers.AutoConfig.for_model("llama", **SMALL | {"vocab_size": 2**46}), tmp_path)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("llama-3.2-1b", 1_235_814_400),
        ("llama-3-8b", 8_030_261_248),
        ("llama-3-70b", 70_553_706_496),
        ("llama-2-7b", 6_738_415_616),
        ("codellama-34b-gptq", 33_743_970_304),
        ("bloom-7b1", 7_069_016_064),
        ("flan-t5-xxl", 11_135_332_352),
        ("qwen3-0.6b", 596_049_920),
        ("gemma-3-1b", 999_885_952),
        ("gemma-2-2b", 2_614_341_888),
    ],
)
def test_a_shipped_shape_has_the_published_number_of_parameters(pytestconfig, name, parameters):
    config = transformers.AutoConfig.from_pretrained(pytestconfig.rootpath / f"bench/shapes/{name}.json")
    assert sum(math.prod(weight.shape) for weight in plain_weights(skeleton(config), "f16")) == parameters


def test_the_synthetic_tokenizer(tmp_path):
    begin, _ = write_tokenizer(tmp_path, 20_000)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert tokenizer.get_vocab_size() == 20_000
    assert 2.1 < len(json.loads(tokenizer.to_str())["model"]["merges"]) / 20_000 < 2.3
    text = "These are the letters that it has seen the most, and 世界 🙂."
    ids = tokenizer.encode(text).ids
    assert ids[0] == begin
    assert len(ids) < len(text) * 0.7
    assert tokenizer.decode(ids) == text


def made_up_run(limit_bytes, engine, decode_speed, settings=(), **changes):
    memory = {"ram_budget_bytes": 1000 * MIB, "ram_planned_bytes": 990 * MIB, "ram_peak_bytes": 980 * MIB}
    memory |= {"resident_weight_bytes": 900 * MIB, "streamed_bytes_per_pass": GIB}
    fields = {"cgroup_peak_bytes": MIB, "oom_kills": 0, "written_bytes": 0, "prefill_speed": 1.0}
    fields |= {"decode_speed": decode_speed, "tokens": [1], "memory": memory}
    return Run(Case.under("case", limit_bytes), engine, settings, **fields | changes)


def verdicts(*runs):
    report = Report(list(runs), disk_bytes_per_second=2 * GIB, unlimited_tokens=[1])
    return {target: outcome[1] for _, target, outcome in report.targets() if outcome}


def test_the_report_holds_snug_to_the_peers_best_median():
    peers = [made_up_run(2 * GIB, "llama.cpp", speed, ("tuned",)) for speed in (0.1, 1.0, 9.0)]
    peers.append(made_up_run(2 * GIB, "llama.cpp", 0.5))
    target = "decode at least 6× llama.cpp"
    assert verdicts(made_up_run(2 * GIB, "snug", 6.1), *peers)[target]
    assert not verdicts(made_up_run(2 * GIB, "snug", 5.9), *peers)[target]
    assert target not in verdicts(made_up_run(2 * GIB, "snug", 6.1))


@pytest.mark.parametrize(
    ("run", "missed"),
    [
        (made_up_run(GIB, "snug", 1.7), []),
        (made_up_run(GIB, "snug", 1.5), ["streams at 80% of the disk's speed"]),
        (made_up_run(None, "snug", 2.0, written_bytes=512), ["nothing written to disk"]),
        (made_up_run(128 * MIB, "snug", 2.0, tokens=[2]), ["a text prompt gives the same tokens"]),
    ],
)
def test_the_report_notices_a_miss(run, missed):
    assert [target for target, passed in verdicts(run).items() if not passed] == missed


def test_the_report_passes_nothing_for_a_failed_run():
    assert set(verdicts(made_up_run(GIB, "snug", 0.0, failure="killed")).values()) == {False}


@pytest.mark.parametrize(
    ("changes", "missed"),
    [
        ({}, []),
        ({"tokens": [2]}, ["the same tokens at every limit"]),
        ({"written_bytes": 512}, ["nothing written to disk"]),
        ({"failure": "killed"}, ["runs"]),
        (
            {"decode_speed": 1.4},
            ["at 4 GiB, streams at 80% of the disk's speed", "at 4 GiB, decodes at least 1.5× llama.cpp"],
        ),
    ],
)
def test_the_replay_notices_a_miss(changes, missed):
    tight = replace(made_up_run(None, "snug", 1.7), case=Case.under("4 GiB", 4 * GIB), **changes)
    runs = [made_up_run(8 * GIB, "snug", 2.0), tight, made_up_run(4 * GIB, "llama.cpp", 1.0, memory={})]
    outcomes = targets(INCIDENTS["llama-3-8b"], [Trial(run, 2 * GIB) for run in runs])
    assert [target for target, (_, passed) in outcomes if not passed] == missed


def test_a_lead_is_over_the_best_rival_and_a_share_of_the_tightest_limit():
    rivals = {"erratic": [1.0, 1.0, 50.0], "steady": [2.0, 2.0, 2.0], "killed": [0.0]}
    lead = Lead("case", 1.5, [2.0, 3.0, 9.0], rivals, [Limit("RAM", 6.0), Limit("disk", 4.0)])
    assert {"75% of disk", "steady", "1.50×", "pass"} <= set(lead.cells())
    assert not replace(lead, goal=1.51).is_met
    assert not replace(lead, ours=[0.0, 9.0, 9.0]).is_met
    assert not replace(lead, rivals={"killed": [0.0]}).is_met


def test_the_ceiling_counts_the_bytes_and_operations_of_the_1b_shape(tmp_path, pytestconfig):
    shape = pytestconfig.rootpath / "bench/shapes/llama-3.2-1b.json"
    transformers.AutoConfig.from_pretrained(shape).save_pretrained(tmp_path)
    matrix_weights = 1_235_814_400 - 33 * 2048  # The published count, less the norms.
    memory = {"resident_weight_bytes": 3 * GIB, "packed_weight_bytes": GIB, "streamed_bytes_per_pass": 0}
    probe = {"limits": {"ram_bytes_per_second": 1, "flops": 1}, "memory": memory}
    ram, arithmetic = Ceiling(tmp_path, [probe]).decode(4096)
    packing_saves, cache_takes = GIB / 4, 4096 * 16 * 2 * 512 * 2
    assert 1 / ram.tokens_per_second == pytest.approx(2 * matrix_weights - packing_saves + cache_takes)
    assert 1 / arithmetic.tokens_per_second == pytest.approx(2 * matrix_weights + 4 * 16 * 2048 * 4096)


@pytest.mark.parametrize(
    ("features", "is_limited"),
    [
        ("AVX = 1 | AVX2 = 1 | F16C = 1 | FMA = 1", True),
        ("AVX2 = 1 | AVX512 = 1 | AVX512_BF16 = 1", False),
        ("AVX_VNNI = 1 | AVX2 = 1", False),
        ("SSE3 = 1 | SSSE3 = 1", False),
    ],
)
def test_the_avx2_row_needs_a_peer_with_avx2_and_nothing_newer(features, is_limited):
    assert is_limited_to_avx2(f"CPU : {features} | REPACK = 1") == is_limited


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["llama-gqa", "llama-tied", "llama-wide-heads", "llama-llama3"])
def test_llama_cpp_runs_the_same_model(tiny, tmp_path, variant):
    pytest.importorskip("llama_cpp", reason="scripts/bench installs llama.cpp")
    from make_gguf import make_gguf
    from peer import LlamaCpp, generate

    make_gguf(tiny(variant), tmp_path / "model.gguf")
    result = generate(LlamaCpp(tmp_path / "model.gguf", 1, 256, flash_attention=False), prompt(100), 20)
    assert (
        result["tokens"] == Reference(tiny(variant)).logits(prompt(100), result["tokens"]).argmax(-1).tolist()
    )
