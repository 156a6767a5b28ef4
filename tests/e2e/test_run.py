"""What `snug run` and `snug bench` read and print."""

import signal
import subprocess

import pytest
from safetensors.numpy import load_file
from transformers import AutoTokenizer

from program import HANG_SECONDS
from synthetic_tokenizer import write_tokenizer
from tiny_models import VOCAB_SIZE, prompt

GREEDY = ("--temperature", 0, "--max-new-tokens", 6)


@pytest.fixture
def talker(editable):
    """A tiny model whose tokens are mostly single bytes, so that characters arrive in pieces."""
    folder = editable("llama")
    write_tokenizer(folder, VOCAB_SIZE)
    return folder


def test_the_json_has_every_documented_field(snug, tiny):
    result = snug.generate(tiny("llama"), prompt(5), 4)
    assert isinstance(result["text"], str)
    assert len(result["tokens"]) == len(result["logprobs"]) == 4
    assert result["finish_reason"] == "length"
    assert all(result["seconds"][phase] > 0 for phase in ("load", "prefill", "decode"))
    memory = result["memory"]
    assert all(memory[f"ram_{name}_bytes"] > 0 for name in ("budget", "planned", "peak"))
    assert memory["streamed_bytes_per_pass"] == 0
    assert memory["resident_weight_bytes"] > 0
    assert memory["gpus"] == []


def test_the_answer_alone_goes_to_stdout_and_the_plan_to_stderr(snug, smollm2):
    command = ("run", smollm2, "Say hello.", *GREEDY, "--ram", "192MiB", "--context", 777)
    result = snug(*command)
    assert result.returncode == 0
    assert result.stdout.rstrip("\n") == snug.json(*command)["text"].rstrip("\n")
    for fragment in ("192", "777", "disk", "tokens/s"):
        assert fragment in result.stderr
    assert not {"\x1b", "\r"} & set(result.stderr), "bars and colour are only for a terminal"


def test_streamed_bytes_form_whole_characters(snug, talker):
    command = ("run", talker, "é", "--temperature", 2, "--seed", 1, "--max-new-tokens", 240, "--ignore-eos")
    result = snug.json(*command)
    tokenizer = AutoTokenizer.from_pretrained(talker)
    assert result["text"] == tokenizer.decode(result["tokens"], skip_special_tokens=True)
    assert any(ord(character) > 127 and character != "\ufffd" for character in result["text"])
    assert snug(*command).stdout.rstrip("\n") == result["text"].rstrip("\n")


def test_the_prompt_may_come_from_stdin(snug, talker):
    text = "Grüße,\n  世界 🙂"
    piped = snug.json("run", talker, *GREEDY, stdin=text)
    assert piped["prompt_tokens"] == AutoTokenizer.from_pretrained(talker).encode(text)
    assert piped["tokens"] == snug.json("run", talker, text, *GREEDY)["tokens"]


def test_raw_skips_the_chat_template(snug, smollm2):
    result = snug.json("run", smollm2, "Once upon a time", "--raw", *GREEDY)
    assert result["prompt_tokens"] == AutoTokenizer.from_pretrained(smollm2).encode("Once upon a time")


def test_a_system_message(snug, smollm2):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert snug.json("run", smollm2, "Hi", "--system", "Be brief.", *GREEDY)["prompt_tokens"] == expected


def test_the_default_length_shrinks_to_the_models_context(snug, tiny):
    ids = ",".join(map(str, prompt(250)))
    result = snug.json("run", tiny("gpt2"), "--token-ids", ids, "--ignore-eos")
    assert (result["finish_reason"], len(result["tokens"])) == ("length", 6)


def start_long_answer(snug, model):
    command = [
        snug.path,
        "run",
        model,
        "Count.",
        "--max-new-tokens",
        "4000",
        "--ignore-eos",
        "--ram",
        "192MiB",
    ]
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    assert process.stdout.read(1), process.stderr.read()
    return process


def test_text_streams_and_an_interrupt_stops_it(snug, smollm2):
    with start_long_answer(snug, smollm2) as process:
        process.send_signal(signal.SIGINT)
        rest, _ = process.communicate(timeout=HANG_SECONDS)
    assert process.returncode in (-signal.SIGINT, 128 + signal.SIGINT)
    assert len(rest) < 2000


def test_a_closed_pipe_stops_the_answer(snug, smollm2):
    with start_long_answer(snug, smollm2) as process:
        process.stdout.close()
        assert process.wait(HANG_SECONDS) in (-signal.SIGPIPE, 1)


def test_a_full_disk_under_stdout_is_a_failure(snug, talker):
    result = snug.under("sh", "-c", '"$0" "$@" > /dev/full')("run", talker, "Hi", *GREEDY)
    assert result.returncode == 1
    assert "No space left" in result.stderr


def test_bench_names_the_limit_that_binds(snug, tiny):
    command = ("bench", tiny("larger-gpt2"), "--prompt-tokens", 200, "--new-tokens", 4)
    ample, starved = snug.json(*command), snug.json(*command, "--ram", "40MiB")
    for result in (ample, starved):
        assert (result["prefill"]["tokens"], result["decode"]["tokens"]) == (200, 3)
        assert all(result[phase]["tokens_per_second"] > 0 for phase in ("prefill", "decode"))
        assert all(value > 0 for value in result["limits"].values())
    assert {ample["prefill"]["bound_by"], ample["decode"]["bound_by"]} <= {"ram", "arithmetic"}
    # Which limit binds depends on the machine, but none that is named may be looser than the disk's.
    disk_tokens_per_second = (
        starved["limits"]["disk_bytes_per_second"] / starved["memory"]["streamed_bytes_per_pass"]
    )
    assert 0 < starved["decode"]["limit_tokens_per_second"] <= 1.1 * disk_tokens_per_second
    assert starved["memory"]["ram_peak_bytes"] <= 40 * 2**20


def test_bench_as_a_table(snug, tiny, kernel_path):
    result = snug("bench", tiny("llama"))
    assert result.returncode == 0
    assert all(word in result.stdout for word in ("prefill", "decode", "bound by"))
    assert kernel_path in result.stderr


@pytest.mark.parametrize("command", [(), ("run",), ("tokenize",), ("bench",)])
def test_help(snug, command):
    result = snug(*command, "--help")
    assert result.returncode == 0
    assert "Usage" in result.stdout


def test_benchs_limits_count_the_experts(snug, tiny):
    command = ("bench", tiny("mixtral"), "--prompt-tokens", 4, "--new-tokens", 2, "--device", "cpu")
    result = snug.json(*command)
    tensors = load_file(tiny("mixtral") / "model.safetensors")
    # A token uses two experts of the four.
    used = sum(
        tensor.size / (2 if ".experts." in name else 1)
        for name, tensor in tensors.items()
        if tensor.ndim == 2 and "embed" not in name
    )
    limit = min(result["limits"]["ram_bytes_per_second"] / (4 * used), result["limits"]["flops"] / (2 * used))
    assert result["decode"]["limit_tokens_per_second"] == pytest.approx(limit, rel=0.01)
