"""OpenAI's own client against the server, checked against transformers."""

import jsonschema
import openai
import pytest
import torch
from transformers import AutoTokenizer

from reference import TOLERANCES, Reference

# The client frowns on /v1/completions, which evaluation harnesses still use.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

QUESTION = [{"role": "user", "content": "Name three colours."}]


@pytest.fixture(scope="module")
def client(smollm2_server):
    return openai.OpenAI(base_url=smollm2_server.url + "/v1", api_key="unused", max_retries=0)


@pytest.fixture(scope="module")
def reference(smollm2):
    return Reference(smollm2)


def chat(client, **options):
    return client.chat.completions.create(
        **{"model": "any", "messages": QUESTION, "max_tokens": 12} | options
    )


def test_chat_gives_what_run_gives(snug, smollm2, client):
    expected = snug.json(
        "run", smollm2, QUESTION[0]["content"], "--max-new-tokens", 12, "--seed", 3, "--temperature", 1
    )
    answer = chat(client, seed=3, logprobs=True, top_logprobs=2)
    choice = answer.choices[0]
    assert (choice.message.role, choice.message.content) == ("assistant", expected["text"])
    assert [entry.logprob for entry in choice.logprobs.content] == expected["logprobs"]
    assert all(
        len(entry.top_logprobs) == 2 and entry.top_logprobs[0].logprob >= entry.logprob
        for entry in choice.logprobs.content
    )
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (
        len(expected["prompt_tokens"]),
        len(expected["tokens"]),
    )
    assert answer.model == client.models.list().data[0].id == "smol"


def test_streams_add_up_to_the_whole_answers(client):
    options = {"n": 3, "seed": 1, "temperature": 1.2, "stop": ["e ", "\n\n"]}
    whole = chat(client, **options)
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True}, **options)
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(part.delta.content for part in own) == choice.message.content
        assert [part.finish_reason for part in own] == [None] * (len(own) - 1) + [choice.finish_reason]
        assert own[0].delta.role == "assistant"
        assert "e " not in choice.message.content
    assert len({choice.message.content for choice in whole.choices}) > 1
    assert "stop" in {choice.finish_reason for choice in whole.choices}
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)


def test_text_parts_and_a_reused_history(client):
    parts = [{"role": "user", "content": [{"type": "text", "text": QUESTION[0]["content"]}]}]
    first, second = chat(client, temperature=0), chat(client, temperature=0, messages=parts)
    assert first.choices[0].message.content == second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= second.usage.prompt_tokens - 16


@pytest.mark.parametrize(("max_tokens", "stream"), [(0, False), (1, False), (0, True), (1, True)])
def test_echo_scores_a_prompt_as_transformers_does(client, smollm2, reference, max_tokens, stream):
    text = "The quick brown fox jumps over the lazy dog, and then it runs away into the dark forest. " * 3
    ids = AutoTokenizer.from_pretrained(smollm2).encode(text)
    answer = client.completions.create(
        model="any", prompt=[ids], echo=True, logprobs=1, max_tokens=max_tokens, temperature=0, stream=stream
    )
    parts = [chunk.choices[0] for chunk in answer] if stream else answer.choices
    logprobs = [value for part in parts for value in part.logprobs.token_logprobs]
    assert "".join(part.text for part in parts).startswith(text)
    assert (len(logprobs), logprobs[0], parts[-1].finish_reason) == (len(ids) + max_tokens, None, "length")
    rows = reference.logits(ids[:1], ids[1:]).log_softmax(-1)
    assert logprobs[1 : len(ids)] == pytest.approx(
        rows[range(len(rows)), ids[1:]].tolist(), abs=TOLERANCES["bf16"]
    )
    own = parts[0].logprobs
    assert [max(top.values()) for top in own.top_logprobs[1 : len(ids)]] == pytest.approx(
        rows.amax(-1).tolist(), abs=TOLERANCES["bf16"]
    )
    assert all(
        text[offset:].startswith(token)
        for offset, token in zip(own.text_offset, own.tokens[: len(ids)], strict=False)
    )


def test_penalties_and_biases_follow_openais_formula(client, smollm2, reference):
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    ids = tokenizer.encode("one one one one one one")
    options = {"model": "any", "prompt": ids, "max_tokens": 12, "temperature": 0, "logprobs": 0}
    plain = client.completions.create(**options).choices[0]
    steered = client.completions.create(
        presence_penalty=0.7, frequency_penalty=1.3, logit_bias={"28": 2}, **options
    ).choices[0]
    assert steered.text != plain.text
    tokens = [tokenizer.encode(token)[0] for token in steered.logprobs.tokens]
    for step, row in enumerate(reference.logits(ids, tokens)):
        counts = torch.bincount(torch.tensor(tokens[:step], dtype=torch.long), minlength=len(row))
        row[28] += 2
        scores = row - 0.7 * (counts > 0) - 1.3 * counts
        assert scores.max() - scores[tokens[step]] <= TOLERANCES["bf16"]


def test_what_vllm_adds(client):
    brief = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "max_tokens": 20}
    ended = chat(client, **brief)
    assert (ended.choices[0].finish_reason, ended.usage.completion_tokens < 16) == ("stop", True)
    assert chat(client, extra_body={"min_tokens": 16}, **brief).usage.completion_tokens > 16
    assert chat(client, extra_body={"ignore_eos": True}, **brief).usage.completion_tokens == 20
    assert chat(client, extra_body={"stop_token_ids": [17]}, **brief).choices[0].message.content == "Hello"
    assert (
        chat(client, stop="!", extra_body={"include_stop_str_in_output": True}, **brief)
        .choices[0]
        .message.content
        == "Hello!"
    )
    assert chat(client, extra_body={"top_k": 1}, **brief | {"temperature": 2}).choices == ended.choices


def test_several_prompts_come_back_in_order(client):
    options = {"model": "any", "max_tokens": 3, "temperature": 0}
    prompts = ["The capital of France is", "One, two, three,"]
    choices = client.completions.create(prompt=prompts, n=2, **options).choices
    singly = [client.completions.create(prompt=prompt, **options).choices[0].text for prompt in prompts]
    assert [(choice.index, choice.text) for choice in choices] == [(i, singly[i // 2]) for i in range(4)]


@pytest.mark.parametrize(
    "option",
    [
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"response_format": {"type": "structural_tag"}},
        {"best_of": 3},
        {"num_beams": 2, "n": 3},
        {"temperature": -1},
        {"top_p": 0},
        {"n": 0},
        {"max_tokens": 0},
        {"stream": "yes"},
        {"stop": [1]},
        {"logit_bias": {"a": 1}},
        {"top_logprobs": 2},
        {"messages": []},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]},
    ],
    ids=str,
)
def test_a_parameter_is_refused_by_name(client, option):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(client, extra_body=option)
    assert refusal.value.param == next(iter(option))


def test_a_request_that_can_never_fit_is_told_the_numbers(client):
    with pytest.raises(
        openai.BadRequestError, match=r"maximum context length is 1024 tokens.*1030 tokens \(1000 in"
    ):
        client.completions.create(model="any", prompt=[5] * 1000, max_tokens=30)
    with pytest.raises(openai.BadRequestError, match="token id 49152"):
        client.completions.create(model="any", prompt=[49152])


def test_every_route_of_the_openapi_description_answers_as_described(smollm2_server):
    description = smollm2_server.call("/openapi.json").json()
    tgi = {"inputs": "Hi", "parameters": {"max_new_tokens": 2}}
    bodies = {
        "/v1/chat/completions": {"messages": QUESTION, "max_tokens": 2},
        "/v1/completions": {"prompt": "Hi"},
        "/v1/responses": {"input": "Hi", "max_output_tokens": 2},
        "/v1/responses/input_tokens": {"input": "Hi"},
        "/v1/messages": {"messages": QUESTION, "max_tokens": 2},
        "/v1/messages/count_tokens": {"messages": QUESTION},
        "/chat_tokenize": {"messages": QUESTION},
        "/detokenize": {"tokens": [5]},
    }
    ids = {
        "/v1/models/{id}": smollm2_server.status()["model"],
        "/v1/responses/{id}": smollm2_server.call("/v1/responses", bodies["/v1/responses"]).json()["id"],
    }

    def check(value, content):
        jsonschema.validate(
            value, content["application/json"]["schema"] | {"components": description["components"]}
        )

    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            if "pooling" in operation.get("tags", []):
                continue  # test_embeddings.py has the models for these.
            body = bodies.get(path, tgi) if method == "post" else None
            response = smollm2_server.call(path.format(id=ids.get(path)), body)
            assert response.status == 200, path
            content = operation["responses"]["200"].get("content", {})
            assert not content or response.headers.get_content_type() in content
            if response.headers.get_content_type() == "application/json":
                check(response.json(), content)
            if body:
                check(body, operation["requestBody"]["content"])
                check(smollm2_server.call(path, {}).json(), operation["responses"]["default"]["content"])
