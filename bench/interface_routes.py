"""Rows for what the HTTP routes and the Python package add to the engine's own work."""

import functools
import json
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from interface_fixtures import ON_CPU, ONE_THREAD, SMALL_SHAPE, Fixtures, prose, tokenizer_of
from interface_timing import Client, Row, compare, fastest, require, run, timed, wall
from synthetic_tokenizer import write_tokenizer

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import snug

_CONTEXT = ("--context", 2048)
_STATUS_ROUTES = ("/v1/models", "/info", "/metrics", "/status")


def _greedy_requests(text: str, new_tokens: int) -> list[tuple[str, dict[str, Any]]]:
    messages = [{"role": "user", "content": text}]
    tgi = {"inputs": text, "parameters": {"max_new_tokens": new_tokens, "do_sample": False}}
    limit = {"model": "any", "temperature": 0, "max_tokens": new_tokens}
    streamable = [
        ("/v1/completions", limit | {"prompt": text}),
        ("/v1/chat/completions", limit | {"messages": messages}),
        ("/v1/messages", limit | {"messages": messages}),
        ("/v1/responses", {"model": "any", "temperature": 0, "max_output_tokens": new_tokens, "input": text}),
    ]
    whole = [(path, tgi) for path in ("/generate", "/generate_stream", "/invocations", "/predict")]
    return [*whole, *streamable, *((path, body | {"stream": True}) for path, body in streamable)]


def _generation_rows(fixtures: Fixtures, client: Client, length: int, new_tokens: int) -> Iterator[Row]:
    text = prose(length)
    options = ("--max-new-tokens", new_tokens, "--temperature", 0, "--json", *_CONTEXT, *ON_CPU, *ONE_THREAD)

    def run_alone() -> Any:
        return json.loads(run(fixtures.snug, "run", fixtures.small, text, *options))

    def engine_seconds() -> float:
        seconds = run_alone()["seconds"]
        return float(seconds["prefill"] + seconds["decode"])

    def request_seconds(path: str, body: dict[str, Any]) -> float:
        before = client.json("/status")
        seconds = timed(wall, client.fetch, path, body | {"cache_salt": uuid.uuid4().hex})()
        after = client.json("/status")
        done = [after[name] - before[name] for name in ("prompt_tokens", "generated_tokens", "cached_tokens")]
        require(done == [*counts, 0], f"{path} had {done} prompt, new and cached tokens, and `run` {counts}")
        return seconds

    alone = run_alone()
    counts = [len(alone["prompt_tokens"]), len(alone["tokens"])]
    size = f"{counts[0]:,} + {counts[1]} tokens"
    requests = _greedy_requests(text, new_tokens)
    engine, *times = fastest(engine_seconds, *(functools.partial(request_seconds, *one) for one in requests))
    for (path, body), seconds in zip(requests, times, strict=True):
        job = f"`{path}`{', streamed' if body.get('stream') else ''}"
        yield Row(job, size, "wall", seconds, "the forward passes of `run`", engine)


def routes(fixtures: Fixtures) -> Iterator[Row]:
    with fixtures.server(fixtures.small, *_CONTEXT, *ONE_THREAD) as (_, client):
        yield from _generation_rows(fixtures, client, 40, 16)
        yield from _generation_rows(fixtures, client, 2000, 128)
        empty = {"`/health`": timed(wall, client.fetch, "/health")}
        for path in _STATUS_ROUTES:
            yield compare(f"`{path}`", "", "wall", timed(wall, client.fetch, path), empty)


def _pooling_rows(fixtures: Fixtures, model_class: Any, path: str) -> Iterator[Row]:
    folder = fixtures.folder / model_class.__name__
    model = model_class(transformers.BertConfig(**SMALL_SHAPE, num_labels=1)).eval().requires_grad_(False)
    model.save_pretrained(folder)
    write_tokenizer(folder, model.config.vocab_size)
    tokenizer = tokenizer_of(folder)
    tokenizer.enable_padding()
    query = "What is an exception?"

    def forward(inputs: list[Any]) -> None:
        encoded = tokenizer.encode_batch_fast(inputs)
        model(
            torch.tensor([one.ids for one in encoded]), torch.tensor([one.attention_mask for one in encoded])
        )

    with fixtures.server(folder, "--context", 512, *ONE_THREAD) as (_, client):
        for size, count in {"1 text": 1, "64 texts": 64}.items():
            texts = [prose(100 * (number + 1))[-100:] for number in range(count)]
            reranks = "rerank" in path
            body = {"query": query, "documents": texts} if reranks else {"input": texts}
            peer = timed(wall, forward, [(query, text) for text in texts] if reranks else texts)
            yield compare(
                f"`{path}`", size, "wall", timed(wall, client.fetch, path, body), {"transformers": peer}
            )


def pooling(fixtures: Fixtures) -> Iterator[Row]:
    yield from _pooling_rows(fixtures, transformers.BertModel, "/v1/embeddings")
    yield from _pooling_rows(fixtures, transformers.BertForSequenceClassification, "/v1/rerank")


def package(fixtures: Fixtures) -> Iterator[Row]:
    """Both sides load the model and generate 16 tokens for each prompt."""
    model, new_tokens = fixtures.small, 16
    prompts = [prose(60 * (number + 1))[-60:] for number in range(256)]
    requests, results = fixtures.folder / "requests.jsonl", fixtures.folder / "results.jsonl"
    with requests.open("w") as file:
        for number, prompt in enumerate(prompts):
            body = {"prompt": prompt, "max_tokens": new_tokens, "temperature": 0}
            print(json.dumps({"custom_id": str(number), "url": "/v1/completions", "body": body}), file=file)

    def pipeline(inputs: list[str]) -> None:
        with snug.pipeline(
            "text-generation", str(model), device="cpu", threads=1, speculate="off", quiet=True
        ) as generate:
            generate(inputs, max_new_tokens=new_tokens, do_sample=False)

    def batch() -> None:
        summary = run(
            fixtures.snug, "batch", model, requests, "--output", results, "--json", *ON_CPU, *ONE_THREAD
        )
        require(json.loads(summary)["request_counts"]["completed"] == len(prompts), "a request failed")
        results.unlink()

    options = ("--raw", "--max-new-tokens", new_tokens, "--temperature", 0, *ON_CPU, *ONE_THREAD)
    one = {"`run`": timed(wall, run, fixtures.snug, "run", model, prompts[0], *options)}
    yield compare("`snug.pipeline()`", "1 prompt", "wall", timed(wall, pipeline, prompts[:1]), one)
    many = {"`batch`": timed(wall, batch)}
    yield compare(
        "`snug.pipeline()`", f"{len(prompts)} prompts", "wall", timed(wall, pipeline, prompts), many
    )
    ours = timed(wall, lambda: snug.plan("8b", engine="vllm", gpu="L40S"))
    command = timed(wall, run, fixtures.snug, "plan", "8b", "--engine", "vllm", "--gpu", "L40S")
    yield compare("`snug.plan()`", "8B", "wall", ours, {"`plan`": command})
