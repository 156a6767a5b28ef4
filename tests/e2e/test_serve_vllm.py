"""What else vLLM's and TGI's clients call: tokens, single models, and a message that is continued."""

import re
import shutil

import openai
import pytest
from transformers import AutoTokenizer

import scripted_agent as scripts
from scripted_agent import CHAT_TOOLS, KEY, NAME, TEMPLATE, rendered, serve_agent
from serving import serve

TEXT = " Héllo, wor😀ld\n"
CHAT = [{"role": "user", "content": "Is it warm?"}, {"role": "assistant", "content": "Well, "}]


@pytest.fixture(scope="module")
def folder(with_tokenizer, tmp_path_factory):
    """Its tokenizer has a start token, and its template trims a message."""
    folder = shutil.copytree(with_tokenizer("llama"), tmp_path_factory.mktemp("vllm") / "model")
    (folder / "chat_template.jinja").write_text(
        TEMPLATE.replace('m.content or ""', '(m.content or "") | trim')
    )
    return folder


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def server(snug, folder):
    with serve([snug.path, "serve", folder, "--threads", 1, "--device", "cpu"]) as running:
        yield running


@pytest.fixture(scope="module")
def agent(snug, tmp_path_factory):
    with serve_agent(snug, tmp_path_factory.mktemp("agent")) as running:
        yield running


@pytest.mark.parametrize("special", [True, False])
def test_a_prompt_becomes_tokens_and_back(server, tokenizer, special):
    ids = tokenizer.encode(TEXT, add_special_tokens=special)
    body = {"prompt": TEXT, "return_token_strs": True} | ({} if special else {"add_special_tokens": False})
    assert server.call("/tokenize", body).json() == {
        "count": len(ids),
        "max_model_len": server.status()["context_tokens"],
        "tokens": ids,
        "token_strs": tokenizer.convert_ids_to_tokens(ids),
    }
    for some in (ids, [*ids[:3], tokenizer.eos_token_id, *ids[3:]], ids[:-4], []):
        assert server.call("/detokenize", {"tokens": some}).json() == {"prompt": tokenizer.decode(some)}


@pytest.mark.parametrize(
    "fields",
    [{}, {"add_generation_prompt": False}, {"continue_final_message": True}, {"tools": CHAT_TOOLS}],
    ids=lambda fields: "".join(fields),
)
def test_a_chat_becomes_transformers_tokens(server, tokenizer, fields):
    options = {"add_generation_prompt": "continue_final_message" not in fields} | fields
    text = tokenizer.apply_chat_template(CHAT, tokenize=False, **options)
    ids = tokenizer.encode(text, add_special_tokens=False)
    body = {"messages": CHAT} | fields
    assert server.call("/tokenize", body).json()["tokens"] == ids
    assert server.call("/tokenize", body | {"add_special_tokens": True}).json()["tokens"] == tokenizer.encode(
        text
    )
    as_tgi = server.call("/tokenize", {"inputs": text, "add_special_tokens": False}).json()
    assert [token["id"] for token in as_tgi] == ids
    assert server.call("/chat_tokenize", body).json() == {"tokenize_response": as_tgi, "templated_text": text}


def test_bad_bodies_are_refused_by_name(server):
    both = {"messages": CHAT, "continue_final_message": True, "add_generation_prompt": True}
    for path, body, name in [
        ("/tokenize", {"prompt": ["a"]}, "prompt"),
        ("/tokenize", {"messages": CHAT, "chat_template": "a"}, "chat_template"),
        ("/detokenize", {}, "tokens"),
        ("/detokenize", {"tokens": [10**9]}, "tokens"),
        ("/v1/chat/completions", both, "continue_final_message"),
    ]:
        response = server.call(path, body)
        assert (response.status, response.json()["error"]["param"]) == (400, name)
    assert server.call("/chat_tokenize", {}).status == 422


def test_a_final_message_is_continued(agent):
    def answer(prefill, **fields):
        text, extra = agent.leading_to(scripts.THINKS, **fields)
        messages = [{"role": "user", "content": text}, {"role": "assistant", "content": prefill}]
        body = {"messages": messages, "continue_final_message": True} | extra
        message = agent.call("/v1/chat/completions", body).json()["choices"][0]["message"]
        return message["reasoning"], message["content"]

    body = {"messages": CHAT, "continue_final_message": True}
    expected = rendered(CHAT, continue_final_message=True)
    assert agent.call("/chat_tokenize", body).json()["templated_text"] == expected
    assert answer("<think>Let me see.") == (scripts.THOUGHT, "Done")
    assert answer("<think>No.</think>Well") == (None, scripts.THINKS)
    assert answer("Well", guided_choice=["yes", "no"])[1] in ("yes", "no")
    assert re.fullmatch(r"\d{3}", answer("Well", guided_regex=r"\d{3}")[1])
    assert answer("Well", guided_json={"const": 7})[1].strip() == "7"


def test_one_model_is_found_by_its_name(agent):
    client = openai.OpenAI(base_url=agent.server.url + "/v1", api_key=KEY, max_retries=0)
    (listed,) = client.models.list()
    assert client.models.retrieve(NAME) == listed
    assert agent.call("/v1/models/acme/small%20model").json() == listed.to_dict()
    with pytest.raises(openai.NotFoundError, match=f"`acme%` does not exist.*{NAME}"):
        client.models.retrieve("acme%")
