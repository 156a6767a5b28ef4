"""Windows, recurrent state, latents, long sequences and the 8-bit cache, in `run` and `serve`."""

import concurrent.futures
import json

import openai
import pytest
import torch

from reference import Reference
from serving import serve
from tiny_models import edit_json, prompt

STATEFUL = ["mistral", "gemma3", "gpt-oss", "deepseek", "qwen3.5-moe", "phi3-longrope"]


def test_a_sequence_that_becomes_long_is_computed_afresh(snug, tiny):
    folder, start = tiny("phi3-longrope"), prompt(60)
    result = snug.generate(folder, start, 10, "--seed", 1, temperature=2)
    reference = Reference(folder)
    for step, (token, logprob) in enumerate(zip(result["tokens"], result["logprobs"], strict=True)):
        row = reference.logits(start + result["tokens"][:step], [token])[0].log_softmax(-1)
        assert logprob == pytest.approx(row[token].item(), abs=0.005), f"step {step}"


@pytest.mark.parametrize("variant", STATEFUL)
def test_a_server_gives_each_client_the_bits_of_a_run(snug, with_tokenizer, variant):
    folder = with_tokenizer(variant, "bf16")
    prompts = [prompt(130) + prompt(tail, seed=tail) for tail in (9, 40, 70)] * 2 + [prompt(60)]
    options = ("--concurrency", 3, "--prefill-chunk", 32, "--device", "cpu")
    with serve([snug.path, "serve", folder, *options]) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
        settings = {
            "model": "",
            "max_tokens": 8,
            "temperature": 0,
            "logprobs": 0,
            "extra_body": {"ignore_eos": True},
        }
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            answers = list(pool.map(lambda ids: client.completions.create(prompt=ids, **settings), prompts))
        # In the crowd, whether a recurrent state's snapshot survives depends on who arrives when.
        prompts += [prompts[0]] * 2
        answers += [client.completions.create(prompt=prompts[0], **settings) for _ in range(2)]
    assert answers[-1].usage.prompt_tokens_details.cached_tokens >= 128
    for ids, answer in zip(prompts, answers, strict=True):
        served = torch.tensor(answer.choices[0].logprobs.token_logprobs)
        assert torch.equal(served, torch.tensor(snug.generate(folder, ids, 8)["logprobs"]))


@pytest.mark.parametrize("variant", ["llama-wide-heads", "gemma2", "deepseek-awkward", "t5"])
def test_a_q8_cache_is_close_and_does_not_depend_on_the_chunk(snug, tiny, variant):
    request = (tiny(variant), prompt(83), 12)
    result = snug.generate(*request, "--kv-dtype", "Q8")
    Reference(tiny(variant)).check(result, "quantised")
    assert result["logprobs"] != snug.generate(*request)["logprobs"]
    chunked = snug.generate(*request, "--kv-dtype", "q8", "--prefill-chunk", 7, "--threads", 3)
    assert chunked["logprobs"] == result["logprobs"]


@pytest.mark.parametrize("variant", ["gemma3-vision", "qwen3.5-vision", "mistral-vision"])
def test_a_vision_tower_is_left_unread(snug, tiny, variant):
    result = snug("run", tiny(variant), "--token-ids", "1,2", "--max-new-tokens", 1)
    assert result.returncode == 0
    assert ("vision tower is left unread" in result.stderr) == (variant == "mistral-vision")
    assert "not needed" not in result.stderr


def test_the_end_token_of_a_multimodal_config_is_found(snug, editable):
    folder = editable("qwen3.5-vision")
    first = snug.generate(folder, [1, 2], 1)["tokens"][0]
    (folder / "generation_config.json").unlink()
    text_config = json.loads((folder / "config.json").read_text())["text_config"]
    edit_json(folder / "config.json", text_config=text_config | {"eos_token_id": first})
    command = ("run", folder, "--token-ids", "1,2", "--max-new-tokens", 5, "--temperature", 0)
    assert snug.json(*command)["finish_reason"] == "eos"


def test_expert_reads_are_counted(snug, tiny):
    request = (tiny("larger-mixture", "bf16"), prompt(1), 20)
    assert snug.generate(*request)["memory"]["experts"] == {"slots": 0, "uses": 20 * 3 * 4, "reads": 0}
    floor_bytes = snug.floor_bytes(*request)
    assert snug.generate(*request, "--ram", floor_bytes)["memory"]["experts"]["reads"] == 20 * 3 * 4
    cached = snug.generate(*request, "--ram", floor_bytes + 30 * 2**20)["memory"]["experts"]
    assert cached["slots"] > 0
    assert 0 < cached["reads"] < cached["uses"]
