"""A scripted model that thinks and calls tools, for the tests of agents' APIs."""

import contextlib
import json

from transformers.utils.chat_template_utils import render_jinja_template

from scripted import END, Scripted
from serving import serve

KEY = "sesame"
NAME = "acme/small model"
# As strict about roles as Qwen3.5's and Gemma's, and it shows every member of a message.
TEMPLATE = """{# <tool_call> <think> #}
{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}
  {%- if m.role == "system" and not loop.first %}{{ raise_exception("A late system message") }}{% endif %}
  {%- if not loop.first and m.role != "tool" and m.role == messages[loop.index0 - 1].role %}
    {{- raise_exception("Roles must alternate") }}
  {%- endif %}
  {{- "[" + m.role + (m.tool_call_id or "") + "]" }}
  {%- if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}
  {{- m.content or "" }}
  {%- for call in m.tool_calls or [] %}
    {{- "<tool_call>" }}{{ call.function | tojson }}{{ call.id }}</tool_call>
  {%- endfor %}
  {{- eos_token }}
{%- endfor %}
{%- if add_generation_prompt %}[assistant]{{ reasoning_effort or "" }}
  {%- if enable_thinking is false %}<think></think>{% endif %}
{%- endif %}"""

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", 'Zürich "\n😀']}},
    "required": ["city"],
    "additionalProperties": False,
}
ARGUMENTS = {"city": 'Zürich "\n😀'}
CHAT_TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Forecast", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "now", "parameters": {"type": "object", "properties": {}}}},
]


def call(name, arguments):
    return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'


THOUGHT = "Hm, I see."
PLAIN = 'It is "warm"\n😀 today.'
THINKS = f"<think>{THOUGHT}</think>Done"
CALLS = (
    f"<think>{THOUGHT}</think>Wait."
    + call("weather", json.dumps(ARGUMENTS, ensure_ascii=False))
    + call("now", "{}")
)
FAULTY_ARGUMENTS = '{"city": "a "b" c"}'
FAULTY = call("weather", FAULTY_ARGUMENTS)
NAMESPACED = call("clock__now", "{}")
EMPTY = ""
# The tokenizer lacks the first byte of "€", so an answer in this form fails half-way.
DEAD_END = {"guided_choice": ["a€"], "chat_template_kwargs": {"enable_thinking": False}}


class Agent:
    def __init__(self, model, server):
        self.model, self.server = model, server

    def leading_to(self, script=None, **fields):
        """A user's text, and the extra body with which the model then recites the script, or else noise."""
        options = self.model.leading_to(script)
        extra = options["extra_body"] | {"temperature": options["temperature"], "seed": 1} | fields
        return options["messages"][0]["content"], extra

    def call(self, path, body=None, **headers):
        return self.server.call(path, body, Authorization=f"Bearer {KEY}", **headers)

    def tokens_of(self, text):
        return self.model.tokenizer.encode(text).ids

    def prime(self, messages, **variables):
        """Puts transformers' prompt for a chat in the prefix cache.

        Returns its length, and how much of it the same prompt will find there.
        """
        tokens = self.tokens_of(rendered(messages, **variables))
        assert self.call("/v1/completions", {"prompt": tokens, "max_tokens": 1}).status == 200
        return len(tokens), (len(tokens) - 1) // 16 * 16


def rendered(messages, template=TEMPLATE, **variables):
    variables = {"add_generation_prompt": "continue_final_message" not in variables} | variables
    return render_jinja_template([messages], chat_template=template, eos_token=END, **variables)[0][0]


def chat_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


@contextlib.contextmanager
def serve_agent(snug, folder, *more_scripts, template=TEMPLATE, options=()):
    scripts = [PLAIN, THINKS, CALLS, FAULTY, NAMESPACED, EMPTY, *more_scripts]
    markers = None if "<think>" in template else []  # A token for it would mean that the model reasons.
    model = Scripted(folder, template, scripts, markers, spare_tokens=1024)
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"â":', '"ââ":'))
    command = [snug.path, "serve", folder, "--device", "cpu", "--threads", 1, *options]
    with serve([*command, "--api-key", KEY, "--served-model-name", NAME]) as server:
        yield Agent(model, server)
