"""A request can limit a model's reasoning, or leave it out of the response."""

import json

import pytest

from scripted import Scripted
from serving import serve

THOUGHT = "Let me see what there is to say."
SCRIPT = f"<think>{THOUGHT}</think>Done"
TEMPLATE = "{# <think> </think> #}{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.fixture(scope="module", params=["one token", "spelt out"])
def ask(request, snug, tmp_path_factory):
    markers = None if request.param == "one token" else []
    model = Scripted(tmp_path_factory.mktemp("thinker"), TEMPLATE, [SCRIPT], markers, spare_tokens=256)
    with serve([snug.path, "serve", model.folder, "--device", "cpu", "--threads", 1]) as server:

        def ask(**fields):
            """The reasoning and the content, which must be the same in a stream."""
            body = model.leading_to(SCRIPT)
            body |= body.pop("extra_body") | {"max_tokens": 80} | fields
            message = server.call("/v1/chat/completions", body).json()["choices"][0]["message"]
            events = server.call("/v1/chat/completions", body | {"stream": True}).events()
            for name in ("reasoning", "reasoning_content", "content"):
                assert "".join(event["choices"][0]["delta"].get(name, "") for event in events) == (
                    message[name] or ""
                )
            return message["reasoning"], message["content"]

        yield ask


def test_reasoning_can_be_left_out(ask):
    assert ask() == (THOUGHT, "Done")
    assert ask(include_reasoning=False) == (None, "Done")


@pytest.mark.parametrize(
    "name", ["thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens"]
)
def test_a_budget_closes_the_reasoning(ask, name):
    assert ask(**{name: 60}) == ask(**{name: -1}) == (THOUGHT, "Done")
    assert ask(**{name: 6})[0] == "Let me"
    assert ask(**{name: 0})[0] is None


def test_a_form_holds_after_the_budget(ask):
    reasoning, content = ask(thinking_token_budget=3, json_schema={"const": [1]})
    assert (reasoning, json.loads(content)) == ("Let", [1])
    assert ask(regex="D[a-z]+") == (THOUGHT, "Done")
