"""No field that would change a response gets 200 and does nothing."""

import json
import re
import shutil
import typing

import huggingface_hub
import pytest
import torch
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_create_params
from transformers import AutoTokenizer, RepetitionPenaltyLogitsProcessor

from reference import Reference
from request_fields import CONDITIONAL, EFFECTIVE, HARMLESS
from serving import serve
from tiny_models import edit_json

TEXT = "one two three four five six seven eight"
OPENAI = {"seed": 1, "max_tokens": 150, "min_new_tokens": 150}
TGI = {"seed": 1, "max_new_tokens": 150, "min_new_tokens": 150, "do_sample": True}
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}{% if add_generation_prompt %}:{% endif %}"


def openai_body(fields):
    usual = {"seed": 1} if "max_new_tokens" in fields else OPENAI
    return usual | fields


# By name: the path, what makes a body with some further fields, and the conditional fields that it takes.
SALTS = {"cache_prompt", "cache_salt", "extra_key"}
ROUTES = {
    "chat": (
        "/v1/chat/completions",
        lambda fields: {"messages": [{"role": "user", "content": TEXT}]} | openai_body(fields),
        CONDITIONAL.keys() - {"add_special_tokens", "logprob_token_ids", "top_n_tokens"},
    ),
    "completions": (
        "/v1/completions",
        lambda fields: {"prompt": TEXT} | openai_body(fields),
        CONDITIONAL.keys() - {"include_reasoning", "logprob_token_ids", "top_n_tokens"},
    ),
    "tgi": (
        "/generate",
        lambda fields: {"inputs": TEXT, "parameters": TGI | fields},
        {*SALTS, "do_sample", "length_penalty", "top_n_tokens"},
    ),
    "tgi's top": (
        "/generate",
        lambda fields: {"inputs": TEXT, "parameters": TGI} | fields,
        {*SALTS, "add_special_tokens"},
    ),
    "toolkit": (
        "/predict",
        lambda fields: {"inputs": TEXT, "parameters": TGI | {"return_full_text": False} | fields},
        {*SALTS, "do_sample", "length_penalty"},
    ),
    "toolkit's top": ("/predict", lambda fields: {"inputs": TEXT, "parameters": TGI} | fields, SALTS),
}


@pytest.fixture(scope="module")
def folder(with_tokenizer, tmp_path_factory):
    """As with many fine-tunes, its config names another end token than its tokenizer does."""
    folder = shutil.copytree(with_tokenizer("llama"), tmp_path_factory.mktemp("fields") / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    edit_json(folder / "generation_config.json", eos_token_id=3)
    return folder


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def server(snug, folder):
    with serve([snug.path, "serve", folder, "--threads", 1, "--device", "cpu"]) as running:
        yield running


def outcome(server, route, name=None, value=None):
    """The response without what differs from call to call, or None if the field is refused by name."""
    path, make_body, _ = ROUTES[route]
    response = server.call(path, make_body({name: value} if name else {}))
    if response.status == 200:
        return re.sub(r'"(id|created|cached_tokens)": ?[^,}]+', "", response.text)
    assert response.status in (400, 422), response.text
    assert f"`{name}`" in response.text
    return None


@pytest.mark.parametrize("route", ROUTES)
def test_each_field_is_heeded_refused_or_harmless(server, route):
    plain = outcome(server, route)
    assert plain == outcome(server, route) is not None
    assert [name for name, value in EFFECTIVE.items() if outcome(server, route, name, value) == plain] == []
    assert {name for name, value in CONDITIONAL.items() if outcome(server, route, name, value)} == ROUTES[
        route
    ][2]
    assert all(
        outcome(server, route, name, None) == plain
        for name in EFFECTIVE.keys() - {*OPENAI, *TGI, "return_full_text"}
    )
    # transformers' pipelines refuse what they do not know.
    harmless = None if route == "toolkit" else plain
    assert [name for name, value in HARMLESS.items() if outcome(server, route, name, value) != harmless] == []


def test_the_list_has_all_that_the_installed_clients_can_send():
    names = {
        *typing.get_type_hints(chat_create_params.CompletionCreateParamsStreaming),
        *typing.get_type_hints(completion_create_params.CompletionCreateParamsStreaming),
        *huggingface_hub.TextGenerationInputGenerateParameters.__dataclass_fields__,
        *huggingface_hub.ChatCompletionInput.__dataclass_fields__,
    }
    assert names - {*EFFECTIVE, *CONDITIONAL, *HARMLESS} == {"messages", "prompt"}


def test_the_values_that_clients_send_by_default_pass(server):
    idle = {
        "mirostat": 0,
        "dry_multiplier": 0.0,
        "top_n_sigma": -1,
        "typical_p": 1.0,
        "lora": [],
        "grammar": "",
        "n_predict": -1,
        "modalities": ["text"],
        "tool_choice": "auto",
        "thinking_token_budget": -1,
        "min_tokens": 0,
        "suffix": "",
    }
    assert all(
        outcome(server, "completions", *pair) == outcome(server, "completions") for pair in idle.items()
    )


def complete(server, **fields):
    body = {"prompt": TEXT, "temperature": 0, "max_tokens": 12, "return_token_ids": True} | fields
    response = server.call("/v1/completions", body)
    assert response.status == 200, response.text
    return response.json()["choices"][0]


def test_truncation_keeps_the_side_asked_for_and_the_start_token(server, tokenizer):
    ids = tokenizer.encode(TEXT)
    assert ids[0] == tokenizer.bos_token_id

    def kept(**fields):
        return complete(server, **{"truncate_prompt_tokens": 4} | fields)["prompt_token_ids"]

    assert kept() == kept(truncation_side="left") == ids[:1] + ids[-3:]
    assert kept(truncation_side="right") == ids[:4]
    assert kept(prompt=ids) == kept(add_special_tokens=False) == ids[-4:]
    assert len(kept(truncate_prompt_tokens=-1, prompt=TEXT * 99)) == server.status()["context_tokens"] - 12


@pytest.mark.parametrize("route", ["chat", "completions"])
def test_token_ids_and_usage_add_up_in_a_stream(server, tokenizer, route):
    path, make_body, _ = ROUTES[route]
    whole = server.call(path, make_body({"return_token_ids": True})).json()
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = server.call(
        path, make_body({"return_token_ids": True, "stream": True, "stream_options": options})
    ).events()

    def prompt_of(response):
        return (response if route == "chat" else response["choices"][0]).get("prompt_token_ids")

    ids = whole["choices"][0]["token_ids"]
    assert tokenizer.decode(prompt_of(whole), skip_special_tokens=True).rstrip(":") == TEXT
    assert [prompt_of(chunk) for chunk in chunks] == [prompt_of(whole)] + [None] * (len(ids) - 1)
    assert [chunk["choices"][0]["token_ids"] for chunk in chunks] == [[token] for token in ids]
    assert [chunk["usage"]["completion_tokens"] for chunk in (*chunks, last)] == [
        *range(1, len(ids) + 1),
        len(ids),
    ]


def test_log_probabilities_of_chosen_ids(server, folder):
    choice = complete(server, logprobs=1, logprob_token_ids=[9, 5], return_tokens_as_token_ids=True)
    rows = Reference(folder).logprobs(tuple(choice["prompt_token_ids"]), tuple(choice["token_ids"]))
    for row, token, top in zip(rows, choice["token_ids"], choice["logprobs"]["top_logprobs"], strict=True):
        assert top == pytest.approx({f"token_id:{one}": row[one].item() for one in (9, 5, token)}, abs=0.005)


@pytest.mark.parametrize("last_n", [None, 3, -1])
def test_the_repeat_penalty_counts_the_last_tokens(server, folder, last_n):
    choice = complete(server, repeat_penalty=0.6, repeat_last_n=last_n, max_tokens=90, ignore_eos=True)
    prompt, tokens = choice["prompt_token_ids"], choice["token_ids"]
    for step, row in enumerate(Reference(folder).logits(prompt, tokens)):
        seen = (prompt + tokens[:step])[0 if last_n == -1 else -(last_n or 64) :]
        assert RepetitionPenaltyLogitsProcessor(0.6)(torch.tensor([seen]), row[None]).argmax() == tokens[step]


def test_bad_words_and_allowed_tokens(server, tokenizer):
    a, b = tokenizer.convert_tokens_to_ids(["a", "b"])
    fond = {"allowed_token_ids": [a, b], "logit_bias": {str(a): 100}}
    assert complete(server, **fond)["text"] == "a" * 12
    assert complete(server, **fond, bad_words=["a"])["text"] == "b" * 12
    assert complete(server, **fond, bad_words_ids=[[a, a, a]])["text"] == "aab" * 4
    assert set(complete(server, **fond, no_repeat_ngram_size=1, temperature=1)["token_ids"]) <= {a, b}
    assert complete(server, **fond, stop="a", min_tokens=3)["text"] == "aaa"
    assert complete(server, **fond, stop="aa", no_stop_trim=True)["text"] == "aa"
    assert complete(server, allowed_token_ids=[a], stop="aa", num_beams=2)["token_ids"] == [a, a]
    assert complete(server, temperature=1, do_sample=False) == complete(server)


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"regex": r'<[a-c]{2}>"\d+"|é'}, r'<[a-c]{2}>"\d+"?|é'),
        ({"structured_outputs": {"regex": "(yes|no), then"}}, "(yes|no), then"),
        ({"response_format": {"type": "regex", "value": "x{3}"}}, "xxx"),
        ({"structured_outputs": {"choice": ["a.b", "a"]}}, r"a\.b|a"),
        ({"json_schema": json.dumps({"enum": [1, "two"]})}, r'\s*(1|"two")\s*'),
    ],
    ids=str,
)
def test_an_answer_has_the_form_demanded(server, fields, pattern):
    for path, make_body, _ in (ROUTES["chat"], ROUTES["completions"]):
        for choice in server.call(path, make_body(fields | {"n": 8, "min_new_tokens": 0})).json()["choices"]:
            assert re.fullmatch(pattern, choice["text"] if "text" in choice else choice["message"]["content"])
    both = server.call("/v1/completions", {"prompt": TEXT, "guided_choice": ["a"]} | fields)
    assert "second form" in both.json()["error"]["message"]


def test_the_tokenizers_end_token_ends_an_answer_where_vllm_and_tgi_stop(server, tokenizer):
    fond = {"sequence_bias": [[[tokenizer.eos_token_id], 99.0]], "max_new_tokens": 4}
    assert complete(server, **fond, max_tokens=None)["token_ids"] == [tokenizer.eos_token_id]
    assert len(complete(server, **fond, max_tokens=None, min_tokens=2)["token_ids"]) == 3
    details = server.call("/generate", {"inputs": TEXT, "parameters": fond | {"details": True}}).json()[
        "details"
    ]
    assert (details["finish_reason"], details["generated_tokens"]) == ("eos_token", 1)
    # transformers goes on.
    assert len(server.call("/pipeline", {"inputs": TEXT, "parameters": fond}).events()) == 1 + 4


def test_a_special_token_can_be_a_stop(server, tokenizer):
    fond = {"logit_bias": {str(tokenizer.bos_token_id): 100}}
    assert len(complete(server, **fond)["token_ids"]) == 12
    assert len(complete(server, **fond, stop=tokenizer.bos_token)["token_ids"]) == 1


def test_the_toolkit_cleans_up_spaces(server, tokenizer):
    text = "I do n't ' know , it 's so . n' !"
    ids = tokenizer.encode(text, add_special_tokens=False)
    script = [
        [(tokenizer.encode(TEXT) + ids)[: len(tokenizer.encode(TEXT)) + end], 99.0]
        for end in range(1, len(ids) + 1)
    ]
    parameters = {"sequence_bias": script, "max_new_tokens": len(ids), "return_full_text": False}
    for cleans, expected in ((False, text), (True, tokenizer.clean_up_tokenization(text))):
        body = {"inputs": TEXT, "parameters": parameters | {"clean_up_tokenization_spaces": cleans}}
        assert server.call("/predict", body).json() == [{"generated_text": expected}]


@pytest.mark.parametrize("route", ["chat", "completions", "tgi", "tgi's top", "toolkit", "toolkit's top"])
def test_a_salt_keeps_tenants_prompts_apart(server, route):
    path, make_body, _ = ROUTES[route]

    def cached_tokens(**fields):
        before = server.status()["cached_tokens"]
        assert server.call(path, make_body(fields)).status == 200
        server.wait_until(lambda: server.status()["running"] == 0)
        return server.status()["cached_tokens"] - before

    cached_tokens()
    for fields in (
        {"cache_salt": route},
        {"cache_salt": route + "!"},
        {"cache_salt": route, "extra_key": "a"},
    ):
        assert cached_tokens(**fields) == 0 < cached_tokens(**fields)
    assert cached_tokens(cache_prompt=False) == cached_tokens(cache_prompt=False) == 0 < cached_tokens()
    assert outcome(server, route, "cache_salt", "") is None
