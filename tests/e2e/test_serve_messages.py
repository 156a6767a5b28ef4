"""Anthropic's Messages, through Anthropic's client."""

import json
import re

import anthropic
import jsonschema
import pydantic
import pytest

import scripted_agent as scripts
from scripted_agent import ARGUMENTS, CHAT_TOOLS, KEY, NAME, SCHEMA, THOUGHT, chat_call, serve_agent

TOOLS = [
    {"name": "weather", "description": "Forecast", "input_schema": SCHEMA},
    {"name": "now", "input_schema": CHAT_TOOLS[1]["function"]["parameters"]},
]
CACHED = {"cache_control": {"type": "ephemeral"}}
# Arguments as a model might write them.
VALID = ['{"a": [1, -2.5e3, true, null, {}, []], "b": {"c": "\\u00e9\\ud83d\\ude00\\/"}}', "{ }"]
FAULTY = [
    scripts.FAULTY_ARGUMENTS,
    '{"a": 01}',
    '{"a": NaN}',
    '{"a": [1,]}',
    '{"a": 1,}',
    '{"a" 1}',
    "{a: 1}",
]
FAULTY += ['{"a": "\n"}', '{"a": "\\q"}', '{"a": "\\u12g4"}', '{"a": "\\ud83d"}', '{"a": 1 2}', '{"a": tru}']
ALL_KINDS = "".join(scripts.call("now", arguments) for arguments in VALID + FAULTY)


@pytest.fixture(scope="module")
def agent(snug, tmp_path_factory):
    with serve_agent(snug, tmp_path_factory.mktemp("agent"), ALL_KINDS) as running:
        yield running


def client_of(agent, **options):
    options = {"api_key": KEY, "max_retries": 0, "timeout": 300} | options
    return anthropic.Anthropic(base_url=agent.server.url, _strict_response_validation=True, **options)


@pytest.fixture(scope="module")
def client(agent):
    return client_of(agent)


def leading_to(agent, script=None, **fields):
    text, extra = agent.leading_to(script, **fields)
    messages = [{"role": "user", "content": text}]
    return {"model": "any", "max_tokens": 128_000, "messages": messages, "extra_body": extra}


def meaning_of(message):
    return [
        (block.name, block.input) if block.type == "tool_use" else (block.type, getattr(block, block.type))
        for block in message.content
    ]


def ask(client, **options):
    """The message, which must be what the client makes of a stream."""

    def comparable(message):
        whole = message.model_dump(exclude={"id"}, exclude_none=True)
        whole["usage"]["input_tokens"] += whole["usage"].pop("cache_read_input_tokens")
        return re.sub(r"toolu_\w+", "", json.dumps(whole))

    message = client.messages.create(**options)
    with client.messages.stream(**options) as stream:
        order = " ".join(event.type for event in stream if event.type.startswith(("message", "content")))
        assert comparable(stream.get_final_message()) == comparable(message)
    block = "content_block_start (content_block_delta )*content_block_stop "
    assert re.fullmatch(f"message_start ({block})*message_delta message_stop", order)
    return message


CALLED = [("thinking", THOUGHT), ("text", "Wait."), ("weather", ARGUMENTS), ("now", {})]


@pytest.mark.parametrize(
    ("script", "expected", "reason"),
    [
        (scripts.PLAIN, [("text", scripts.PLAIN)], "end_turn"),
        (scripts.THINKS, [("thinking", THOUGHT), ("text", "Done")], "end_turn"),
        (scripts.CALLS, CALLED, "tool_use"),
        (scripts.EMPTY, [("text", "")], "end_turn"),
    ],
    ids=["plain", "thinks", "calls", "empty"],
)
def test_an_answer_comes_in_blocks(agent, client, script, expected, reason):
    message = ask(client, **leading_to(agent, script), tools=TOOLS)
    assert (meaning_of(message), message.stop_reason, message.model) == (expected, reason, NAME)
    usage = message.usage
    assert usage.input_tokens + usage.cache_read_input_tokens == agent.model.places[script]
    assert usage.output_tokens == len(agent.tokens_of(script)) + 1
    thought = f"<think>{THOUGHT}" if THOUGHT in script else ""
    assert usage.output_tokens_details.thinking_tokens == len(agent.tokens_of(thought))


def test_a_calls_input_is_an_object_whatever_the_model_wrote(agent, client):
    message = ask(client, **leading_to(agent, ALL_KINDS), tools=TOOLS)
    expected = [*map(json.loads, VALID), *({"INVALID_JSON": text} for text in FAULTY)]
    assert [block.input for block in message.content] == expected
    assert len({block.id for block in message.content}) == len(expected)
    cut = ask(client, **leading_to(agent, scripts.CALLS) | {"max_tokens": 48}, tools=TOOLS)
    assert cut.stop_reason == "max_tokens"
    assert json.dumps(ARGUMENTS, ensure_ascii=False).startswith(cut.content[-1].input["INVALID_JSON"])


def test_the_reason_for_stopping(agent, client):
    stopped = ask(client, **leading_to(agent, scripts.PLAIN), stop_sequences=["today", "\n😀", "never"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "\n😀")
    assert meaning_of(stopped) == [("text", 'It is "warm"')]
    context = client.models.retrieve(NAME).max_input_tokens
    options = leading_to(agent, ignore_eos=True, truncate_prompt_tokens=context - 3)
    full = client.messages.create(**options | {"messages": [{"role": "user", "content": "?" * context}]})
    assert (full.stop_reason, full.usage.output_tokens) == ("model_context_window_exceeded", 3)


def test_a_choice_of_tools_and_a_format_are_enforced_on_noise(agent, client):
    noise = leading_to(agent, logit_bias=agent.model.bias_towards(r"\S", 9)) | {
        "thinking": {"type": "disabled"}
    }
    only_one = {"type": "any", "disable_parallel_tool_use": True}
    for tools, choice in ((TOOLS, {"type": "tool", "name": "weather"}), (TOOLS[:1], only_one)):
        ((name, arguments),) = meaning_of(ask(client, **noise, tools=tools, tool_choice=choice))
        assert name == "weather"
        jsonschema.validate(arguments, SCHEMA)

    class Verdict(pydantic.BaseModel):
        is_warm: bool

    assert isinstance(client.messages.parse(**noise, output_format=Verdict).parsed_output, Verdict)
    noise["extra_body"]["output_format"] = {"type": "json_schema", "schema": SCHEMA}
    jsonschema.validate(json.loads(client.messages.create(**noise).content[0].text), SCHEMA)


def assert_prompt(agent, client, chat, variables, **options):
    """The beta client adds a query to each path."""
    length, cached = agent.prime(chat, **variables)
    usage = client.beta.messages.create(model="any", max_tokens=1, **options).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (length - cached, cached)
    assert client.beta.messages.count_tokens(model="any", **options).input_tokens == length


def text(words):
    return {"type": "text", "text": words} | CACHED


def test_blocks_become_the_chat_that_transformers_renders(agent, client):
    document = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Rain."}}
    found = [{"type": "tool_reference", "tool_name": "now"}]
    messages = [
        {"role": "user", "content": [document, text("Is it warm?")]},
        {"role": "system", "content": [text("It is May.")]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Look.", "signature": "other"},
                text("Wait."),
                {"type": "tool_use", "id": "1", "name": "weather", "input": ARGUMENTS},
                {"type": "tool_use", "id": "2", "name": "search", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "1", "content": "No such city", "is_error": True},
                {"type": "tool_result", "tool_use_id": "2", "content": found},
            ],
        },
        {"role": "system", "content": "Hurry."},
    ]
    calls = [chat_call("1", "weather", ARGUMENTS), chat_call("2", "search", {})]
    chat = [
        {"role": "system", "content": "Be brief.\nBe kind."},
        {"role": "user", "content": "Notes\nRain.\nIs it warm?\nIt is May."},
        {"role": "assistant", "reasoning_content": "Look.", "content": "Wait.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "1", "content": "The call failed.\nNo such city"},
        {"role": "tool", "tool_call_id": "2", "content": "The tool now can now be called.\nHurry."},
    ]
    deferred = TOOLS[1] | {"defer_loading": True}
    as_claude_code = {
        "system": [text("x-anthropic-billing-header: cch=1;"), text("Be brief."), text("Be kind.")],
        "tools": [TOOLS[0] | CACHED, deferred, deferred | {"name": "unfound"}],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }
    variables = {"tools": CHAT_TOOLS, "reasoning_effort": "high"}
    assert_prompt(agent, client, chat, variables, messages=messages, **as_claude_code)


def test_a_system_message_can_change_the_tools(agent, client):
    changes = [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "weather"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": TOOLS[1]}},
    ]
    question = {"role": "user", "content": "Is it late?"}
    messages = [question, {"role": "system", "content": changes}]
    assert_prompt(agent, client, [question], {"tools": CHAT_TOOLS[1:]}, messages=messages, tools=TOOLS[:1])


def test_a_prefill_is_continued(agent, client):
    chat = [{"role": "user", "content": "Is it warm in Oslo?"}, {"role": "assistant", "content": "Well, I"}]
    assert_prompt(agent, client, chat, {"continue_final_message": True}, messages=chat)
    assert_prompt(agent, client, chat[:1], {}, messages=[chat[0], {"role": "assistant", "content": ""}])
    options = leading_to(agent, scripts.PLAIN)
    options["messages"].append(chat[1])
    assert meaning_of(ask(client, **options)) == [("text", scripts.PLAIN)]


def test_thinking_can_be_limited_turned_off_or_hidden(agent, client):
    options = leading_to(agent, scripts.THINKS)
    limited = ask(client, **options | {"max_tokens": 9}, thinking={"type": "enabled", "budget_tokens": 3})
    assert limited.content[0].thinking == THOUGHT[:3]
    question = {"role": "user", "content": "Is it warm in Oslo?"}
    off = {"thinking": {"type": "disabled"}, "messages": [question]}
    assert_prompt(agent, client, [question], {"enable_thinking": False, "reasoning_effort": "none"}, **off)

    hidden = ask(client, **options, thinking={"type": "adaptive", "display": "omitted"})
    assert meaning_of(hidden) == [("thinking", ""), ("text", "Done")]
    chat = [question, {"role": "assistant", "reasoning_content": THOUGHT, "content": "Done"}, question]
    messages = [question, {"role": "assistant", "content": hidden.content}, question]
    assert_prompt(agent, client, chat, {}, messages=messages)


def test_a_model_that_always_reasons_can_do_so_out_of_sight(snug, tmp_path):
    with serve_agent(snug, tmp_path, template="{# <think> #}{{ messages[0].content }}") as agent:
        message = ask(client_of(agent), **leading_to(agent, scripts.THINKS), thinking={"type": "disabled"})
    assert meaning_of(message) == [("text", "Done")]


def test_a_model_that_does_not_reason_ignores_a_request_to(snug, tmp_path):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    with serve_agent(
        snug, tmp_path, template=template, options=["--concurrency", 1, "--max-queue", 0]
    ) as agent:
        client = client_of(agent)
        asked = {"thinking": {"type": "enabled", "budget_tokens": 1}, "output_config": {"effort": "high"}}
        assert meaning_of(ask(client, **leading_to(agent, scripts.PLAIN), **asked)) == [
            ("text", scripts.PLAIN)
        ]

        endless = {"prompt": "a", "n": 128, "max_tokens": 1000, "ignore_eos": True}
        busy = agent.server.send("/v1/completions", endless, Authorization=f"Bearer {KEY}")
        agent.server.wait_until(lambda: agent.call("/status").json()["running"] > 0)
        with pytest.raises(anthropic.APIStatusError) as caught:
            client.messages.create(**leading_to(agent))
        assert (caught.value.status_code, caught.value.body["error"]["type"]) == (529, "overloaded_error")
        busy.close()


def user(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


USE = {"type": "tool_use", "id": "1", "name": "now", "input": {}}
REFUSED = [
    ({"max_tokens": None}, "`max_tokens` is required"),
    ({"messages": []}, "`messages` must be a list"),
    ({"messages": [{"role": "tool", "content": "a"}]}, "the role 'tool'"),
    ({"messages": [{"role": "assistant", "content": [USE]}]}, "ends with a `tool_use`"),
    (user(text("?" * 5000)), r"^prompt is too long: 50\d\d tokens > \d+ maximum"),
    (user(text("?" * 200_000)), "^prompt is too long"),
    (user({"type": "container_upload"}), "container_upload"),
    (user({"type": "document", "source": {"type": "base64"}}), "PDF"),
    (user({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}), "image"),
    ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
    ({"tools": [{"name": "now"}]}, "`input_schema` for 'now'"),
    ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "other"}}, "names 'other'"),
    ({"stop_sequences": [1]}, "`stop_sequences` must"),
    ({"thinking": {"type": "enabled", "budget_tokens": "a"}}, "`thinking.budget_tokens` must"),
    ({"mcp_servers": [{"name": "a"}]}, "`mcp_servers` is not supported"),
    ({"container": "a"}, "`container` is not supported"),
    ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "compact_20260112"),
]


def test_errors_have_anthropics_form(agent, client):
    usual = {"model": "any", "max_tokens": 1} | user(text("Hi"))
    for fields, words in REFUSED:
        with pytest.raises(anthropic.BadRequestError) as caught:
            client.messages.create(**usual, extra_body=fields)
        body = caught.value.body
        assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
        assert re.search(words, body["error"]["message"])
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        client_of(agent, api_key=KEY[:-1]).messages.create(**usual)
    assert client_of(agent, api_key=None, auth_token=KEY).messages.create(**usual).usage.output_tokens == 1
    with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
        client.messages.batches.list()
    many = agent.call("/v1/messages", usual | {"metadata": [0] * 20_000})
    assert (many.status, many.json()["error"]["type"]) == (413, "request_too_large")


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_that_fails_says_why(client, stream):
    options = {"model": "any", "max_tokens": 9, "extra_body": scripts.DEAD_END} | user(text("Hi"))
    with pytest.raises(anthropic.APIStatusError, match="no token") as caught:
        list(client.messages.create(**options, stream=stream))
    assert (caught.value.status_code, caught.value.body["error"]["type"]) == (
        200 if stream else 500,
        "api_error",
    )


def test_the_models(client):
    assert list(client.models.list()) == [client.models.retrieve(NAME)]
    with pytest.raises(anthropic.NotFoundError, match=NAME):
        client.models.retrieve("other")
