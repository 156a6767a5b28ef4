"""Rows for what turns a request into tokens: tokenizers, chat templates, schemas and images."""

import base64
import functools
import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from jinja2.sandbox import ImmutableSandboxedEnvironment
from PIL import Image

from interface_fixtures import LONG_CONTEXT, ONE_THREAD, Fixtures, prose, tokenizer_of
from interface_timing import Client, Row, children_cpu, compare, fastest, own_cpu, require, run, timed, wall
from schema import SCHEMAS
from serve import decode_speed
from serve_load import RECORD

_IMAGE_SIDE = 896  # Gemma 3's.
# It does what published templates do: looks back for the last question, trims, splits, and writes JSON.
_TEMPLATE = """
{%- set found = namespace(last_question=-1) %}
{%- for message in messages %}
    {%- if message.role == 'user' and not message.content.startswith('<result>') %}
        {%- set found.last_question = loop.index0 %}
    {%- endif %}
{%- endfor %}
{%- for message in messages %}
    {%- set content = message.content %}
    {%- if message.role == 'assistant' and loop.index0 < found.last_question %}
        {%- set content = content.split('</think>')[-1].lstrip() %}
    {%- endif %}
    {{- '<turn ' + {'role': message.role, 'number': loop.index} | tojson + '>\\n' + content | trim + '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<turn>' }}{% endif %}"""


def _encode(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer.encode_batch_fast([text])[0].ids)  # Faster than encode(), which finds offsets.


def _tokenizer_rows(fixtures: Fixtures, model: Path, client: Client, size: str, text: str) -> Iterator[Row]:
    tokenizer = tokenizer_of(model)
    ids = _encode(tokenizer, text)
    command = functools.partial(run, fixtures.snug, "tokenize", model, stdin=text.encode())
    require(json.loads(b"[%s]" % command()) == ids, "the tokens differ")
    peer = timed(own_cpu, lambda: _encode(tokenizer_of(model), text))
    yield compare("`tokenize`, with loading", size, "CPU", timed(children_cpu, command), {"tokenizers": peer})

    # The peer too reads and writes JSON, but is spared HTTP.
    prompt, tokens = json.dumps({"prompt": text}).encode(), json.dumps({"tokens": ids}).encode()
    require(client.json("/tokenize", prompt)["tokens"] == ids, "the tokens differ")
    require(client.json("/detokenize", tokens)["prompt"] == tokenizer.decode(ids, False), "the texts differ")
    peers = {
        ("/tokenize", prompt): lambda: json.dumps(_encode(tokenizer, json.loads(prompt)["prompt"])),
        ("/detokenize", tokens): lambda: json.dumps(tokenizer.decode(json.loads(tokens)["tokens"], False)),
    }
    for (path, body), job in peers.items():
        ours = timed(client.server_cpu, client.fetch, path, body)
        yield compare(f"`{path}`", size, "CPU", ours, {"tokenizers": timed(own_cpu, job)})


def tokenizing(fixtures: Fixtures) -> Iterator[Row]:
    model = fixtures.wide
    with fixtures.server(model, "--context", LONG_CONTEXT, *ONE_THREAD) as (_, client):
        for size, length in {"1 kB": 1000, "400 kB": 400_000}.items():
            yield from _tokenizer_rows(fixtures, model, client, size, prose(length))


def _template_row(client: Client, template: Any, count: int) -> Row:
    """The template's time is what a chat takes to tokenize beyond what its rendered text does."""
    texts = [prose(40 * (number + 1))[-40:] for number in range(count)]
    messages = [
        {"role": role, "content": text} for role, text in zip(itertools.cycle(("user", "assistant")), texts)
    ]
    chat = json.dumps({"messages": messages}).encode()

    def render() -> str:
        return str(template.render(json.loads(chat), add_generation_prompt=True))

    plain = json.dumps({"prompt": render(), "add_special_tokens": False}).encode()
    require(client.json("/tokenize", chat) == client.json("/tokenize", plain), "the prompts differ")
    whole, without, theirs = fastest(
        *(timed(client.server_cpu, client.fetch, "/tokenize", body) for body in (chat, plain)),
        timed(own_cpu, render),
    )
    return Row("a chat template", f"{count:,} messages", "CPU", max(whole - without, 0), "jinja2", theirs)


def templating(fixtures: Fixtures) -> Iterator[Row]:
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = json.dumps  # As in transformers.
    path = fixtures.folder / "template.jinja"
    path.write_text(_TEMPLATE)
    options = ("--chat-template", path, "--context", LONG_CONTEXT, *ONE_THREAD)
    with fixtures.server(fixtures.wide, *options) as (_, client):
        for count in (9, 999):
            yield _template_row(client, environment.from_string(_TEMPLATE), count)


def constraining(fixtures: Fixtures) -> Iterator[Row]:
    """On the large model, against the same request with no schema."""
    fields = {f"field_{n}": RECORD | {"type": "object", "title": f"Record {n}"} for n in range(50)}
    schemas = {
        "4 properties": SCHEMAS["records"],
        "200 properties": {"type": "object", "properties": fields, "required": list(fields)},
    }
    formats = {size: {"response_format": {"type": "json", "value": value}} for size, value in schemas.items()}
    with fixtures.server(fixtures.large, "--context", 1024) as (server, client):
        first = {"prompt": "Hello", "max_tokens": 1, "temperature": 0}

        def token_seconds(options: dict[str, Any]) -> float:
            return 1 / decode_speed(server, 1, options)

        choices = [{}, *formats.values()]
        starts = fastest(*(timed(wall, client.fetch, "/v1/completions", first | one) for one in choices))
        steps = fastest(*(functools.partial(token_seconds, one) for one in choices))
    for job, (free, *times) in {"compiling, and the first token": starts, "each later token": steps}.items():
        for size, seconds in zip(formats, times, strict=True):
            yield Row(f"a schema: {job}", size, "wall", seconds, "no schema", free)


def _vision_model(fixtures: Fixtures) -> Path:
    """Gemma 3's image size, on a tower and a decoder that cost next to nothing."""
    narrow = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = narrow | {"num_key_value_heads": 1, "head_dim": 16, "vocab_size": 1000}
    config = transformers.Gemma3Config(
        text_config=text,
        vision_config=narrow | {"image_size": _IMAGE_SIDE, "patch_size": 56},
        mm_tokens_per_image=16,
        boi_token_index=997,
        eoi_token_index=998,
        image_token_index=999,
    )
    model = fixtures.model("vision", config)
    transformers.Gemma3ImageProcessor(size={"height": _IMAGE_SIDE, "width": _IMAGE_SIDE}).save_pretrained(
        model
    )
    start = tokenizer_of(model).id_to_token(config.boi_token_index)
    (model / "chat_template.jinja").write_text(
        f"{{% for part in messages[0].content %}}{{{{ part.text or '{start}' }}}}{{% endfor %}}"
    )
    return model


def _photo(width: int, height: int, kind: str) -> bytes:
    """Blurred noise with some grain, which compresses about as a photograph does."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(0, 248, (height // 24, width // 24, 3), np.uint8))
    grain = rng.integers(0, 8, (height, width, 1), np.uint8)
    pixels = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR)) + grain
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, quality=90, compress_level=1, method=0)
    return file.getvalue()


def _image_row(client: Client, processor: Any, width: int, height: int, kind: str) -> Row:
    """The request repeats, so the prefix cache spares it the tower, but not decoding and resizing."""
    url = f"data:image/{kind.lower()};base64,{base64.b64encode(_photo(width, height, kind)).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": prose(80)}]
    body = json.dumps({"messages": [{"role": "user", "content": content}], "max_tokens": 1}).encode()

    def opened() -> Any:
        sent = json.loads(body)["messages"][0]["content"][0]["image_url"]["url"]
        return Image.open(io.BytesIO(base64.b64decode(sent.partition(",")[2])))

    peers = {
        "Pillow": timed(own_cpu, lambda: opened().resize((_IMAGE_SIDE,) * 2, Image.Resampling.BILINEAR)),
        "transformers": timed(own_cpu, lambda: processor(opened(), do_rescale=False, do_normalize=False)),
    }
    ours = timed(client.server_cpu, client.fetch, "/v1/chat/completions", body)
    return compare("preparing an image", f"{width}×{height} {kind}", "CPU", ours, peers)


def preparing_images(fixtures: Fixtures) -> Iterator[Row]:
    model = _vision_model(fixtures)
    processor = transformers.Gemma3ImageProcessor.from_pretrained(model)
    with fixtures.server(model, "--context", 1024, *ONE_THREAD) as (_, client):
        for picture in ((640, 480, "JPEG"), (4032, 3024, "JPEG"), (1920, 1080, "PNG"), (1920, 1080, "WEBP")):
            yield _image_row(client, processor, *picture)
