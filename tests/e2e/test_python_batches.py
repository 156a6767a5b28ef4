"""A pipeline's lists of prompts: bad items, schemas, and keeping the engine busy."""

import json
import threading

import pydantic
import pytest

import snug as package
from program import HANG_SECONDS
from snug._batching import answer_each


@pytest.fixture(scope="module")
def generate(with_tokenizer):
    options = {"do_sample": False, "max_new_tokens": 3, "return_full_text": False}
    with package.pipeline(model=with_tokenizer("llama"), device="cpu", threads=1, **options) as pipeline:
        yield pipeline


@pytest.mark.parametrize(("bad", "words"), [(7, "must be a string"), ("~^" * 300, "context length")])
def test_a_list_names_its_bad_item(generate, bad, words):
    with pytest.raises(package.BadInputError, match=f"^item 2: .*{words}") as caught:
        generate(["a", "b", bad, "c"])
    assert caught.value.index == 2
    first, error, last = generate(["a", bad, "c"], return_exceptions=True)
    assert (first, last) == (generate("a"), generate("c"))
    assert (type(error), error.index) == (package.BadInputError, 1)


def test_answers_follow_a_schema(generate):
    class Verdict(pydantic.BaseModel):
        model_config = pydantic.ConfigDict(extra="forbid")
        ok: bool

    schema = Verdict.model_json_schema()
    prompts = ["a", [{"role": "user", "content": "b"}]]
    results = generate(prompts, json_schema=schema, max_new_tokens=200)
    for [result] in results:
        Verdict.model_validate_json(result["generated_text"], strict=True)
    for form in (
        {"json_schema": Verdict},
        {"json_schema": json.dumps(schema)},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "v", "schema": schema}}},
    ):
        assert generate(prompts, max_new_tokens=200, **form) == results
    with pytest.raises(package.BadInputError, match="`type` cannot be"):
        generate("a", json_schema={"type": "colour"})


def test_a_long_answer_holds_up_no_others():
    last_has_begun = threading.Event()
    more_than_run_at_once = threading.Barrier(3, timeout=HANG_SECONDS)

    def answer(prompt, _):
        if prompt < 3:
            more_than_run_at_once.wait()
        if prompt == 199:
            last_has_begun.set()
        assert prompt > 0 or last_has_begun.wait(HANG_SECONDS)
        return prompt

    assert list(answer_each(answer, range(200), 2, returns_exceptions=False)) == list(range(200))
