"""snug.pipeline() beside transformers' own, with the same arguments."""

import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import snug as package

GREEDY = {"do_sample": False, "max_new_tokens": 5}
TEXT = "The capital of France is"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is a café?"}]
BEGUN = [*CHAT, {"role": "assistant", "content": "It is "}]
TEMPLATE = (
    "{{ heading }}{% for m in messages %}{{ m.role }}: {{ m.content if keep else m.content | trim }}\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
QUESTIONS = ["Translate to German: Good morning.", "Is the sea salty?"]


@pytest.fixture(scope="module")
def folder(distilgpt2, tmp_path_factory):
    """Its weights are f32, so greedy answers agree exactly."""
    folder = tmp_path_factory.mktemp("chatting")
    for file in distilgpt2.iterdir():
        (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def ours(folder):
    with package.pipeline("text-generation", model=folder, context=64, concurrency=3, device="cpu") as made:
        yield made


@pytest.fixture(scope="module")
def theirs(folder):
    import transformers

    made = transformers.pipeline("text-generation", model=str(folder), device="cpu")
    made.tokenizer.model_max_length = 64
    return made


def test_the_same_arguments_give_the_same_results(ours, theirs):
    cases = [
        (TEXT, {}),
        (TEXT, {"return_full_text": False, "repetition_penalty": 1.5, "pad_token_id": 50256}),
        (TEXT, {"return_tensors": True}),
        (TEXT, {"num_beams": 3, "num_return_sequences": 2, "bad_words_ids": [[262]]}),
        (TEXT, {"suppress_tokens": [262, 257], "forced_eos_token_id": 13, "no_repeat_ngram_size": 1}),
        (TEXT, {"prefix": "Answer this. "}),
        (TEXT, {"max_new_tokens": None, "max_length": 8}),
        (TEXT, {"eos_token_id": 262}),
        (TEXT, {"eos_token_id": [262, 257], "min_new_tokens": 3}),
        (TEXT, {"stop_strings": [" capital", " of"], "tokenizer": theirs.tokenizer}),
        (TEXT, {"do_sample": True, "top_k": 1, "num_return_sequences": 2}),
        (TEXT, {"temperature": 0.0, "top_p": 0.5}),
        (TEXT * 20, {"handle_long_generation": "hole"}),
        ([TEXT], {}),
        ([TEXT, "Hi", "One, two,", "Ça va"], {"batch_size": 1}),
        (CHAT, {}),
        (CHAT, {"return_full_text": False}),
        (CHAT, {"return_tensors": True, "tokenizer_encode_kwargs": {"heading": "A chat.\n"}}),
        (BEGUN, {}),
        (BEGUN, {"return_tensors": True}),
        (BEGUN, {"return_tensors": True, "tokenizer_encode_kwargs": {"keep": True}}),
        (BEGUN, {"continue_final_message": False}),
        ([CHAT, BEGUN], {}),
    ]
    for inputs, arguments in cases:
        assert ours(inputs, **GREEDY | arguments) == theirs(inputs, **GREEDY | arguments), (inputs, arguments)


def test_a_generator_is_answered_lazily_and_in_order(ours, theirs):
    taken = []
    results = ours((taken.append(n) or f"{n}," for n in range(1000)), **GREEDY)
    assert [next(results), next(results)] == list(theirs((f"{n}," for n in range(2)), **GREEDY))
    assert len(taken) < 20
    results.close()
    assert ours([]) == []


def test_sampling_has_the_defaults_of_transformers(ours, theirs):
    defaults = theirs.model.generation_config._get_default_generation_params() | theirs._generation_defaults
    usual = {name: defaults[name] for name in ("do_sample", "temperature", "top_k")}

    def sample(**arguments):
        return ours("I", max_new_tokens=8, seed=np.int64(1), num_return_sequences=3, **arguments)

    assert sample() == sample(**usual)
    assert len({str(answer) for answer in sample()}) == 3
    for change in ({"temperature": 1.0}, {"top_k": 0}, {"top_p": 0.2}):
        assert sample() != sample(**change), change


def test_a_call_beats_the_pipeline_which_beats_the_checkpoint(with_tokenizer, tmp_path):
    import transformers

    for file in with_tokenizer("llama").iterdir():
        if file.name != "generation_config.json":
            (tmp_path / file.name).symlink_to(file)
    (tmp_path / "generation_config.json").write_text('{"do_sample": false, "max_new_tokens": 3}')
    # What code written for transformers passes.
    usual = {
        "device_map": "cpu",
        "torch_dtype": "auto",
        "trust_remote_code": True,
        "tokenizer": str(tmp_path),
    }
    with package.pipeline(model=tmp_path, return_tensors=True, min_new_tokens=9, **usual) as generate:

        def tokens(**arguments):
            return generate("a", **arguments)[0]["generated_token_ids"]

        prompt_length = len(tokens(max_new_tokens=1)) - 1
        assert len(tokens()) == prompt_length + 3
        assert tokens() == tokens()
        assert len(tokens(max_length=prompt_length + 5)) == prompt_length + 5
        config = transformers.GenerationConfig(max_new_tokens=4)
        assert len(tokens(generation_config=config)) == prompt_length + 4
        assert not hasattr(generate, "tokenizer")


def test_streams_add_up_to_the_answer(ours, theirs):
    import transformers

    for prompt in (TEXT, CHAT):
        pieces = list(ours.stream(prompt, **GREEDY))
        assert len(pieces) == 5
        assert "".join(pieces) == ours(prompt, return_full_text=False, **GREEDY)[0]["generated_text"]

    streamer = transformers.TextIteratorStreamer(theirs.tokenizer)
    threading.Thread(target=ours, args=(TEXT,), kwargs={"streamer": streamer, **GREEDY}).start()
    assert "".join(streamer) == theirs(TEXT, **GREEDY)[0]["generated_text"]


@pytest.mark.parametrize(
    ("inputs", "arguments", "words"),
    [
        (TEXT, {"max_new_token": 3}, "Did you mean `max_new_tokens`"),
        (TEXT, {"ram": "1GiB"}, r"Give it to snug.pipeline\(\)"),
        (TEXT, {"penalty_alpha": 0.6}, "`penalty_alpha` is supported here only as 0"),
        (TEXT, {"bad_words_ids": [[99999]]}, "`bad_words_ids` holds the token id 99999"),
        (TEXT, {"top_p": 2}, "`top_p` must be a number"),
        (TEXT, {"max_new_tokens": 64}, "maximum context length is 64"),
        (TEXT, {"eos_token_id": object()}, "cannot be sent"),
        ("", {}, "empty"),
        (["Hi", 5], {"max_new_tokens": 1}, "a prompt must be"),
        (CHAT[0], {}, "a prompt must be"),
        ([{"content": "Hi"}], {}, "`role`"),
        pytest.param("x" * 3_000_000, {}, "body", id="too-large"),
    ],
)
def test_bad_input_is_named(ours, inputs, arguments, words):
    with pytest.raises(package.BadInputError, match=words):
        ours(inputs, **arguments)


def test_text2text_gives_what_generate_does(flan_t5_small):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(flan_t5_small)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(flan_t5_small)
    ids = [model.generate(**tokenizer(text, return_tensors="pt"), **GREEDY)[0] for text in QUESTIONS]
    expected = [{"generated_text": tokenizer.decode(one, skip_special_tokens=True)} for one in ids]
    with package.pipeline(
        "text2text-generation", model=flan_t5_small, max_new_tokens=5, concurrency=2
    ) as ours:
        assert ours(QUESTIONS) == expected
        assert ours(QUESTIONS[0]) == expected[:1]
        assert ours(QUESTIONS[0], return_tensors=True) == [{"generated_token_ids": ids[0].tolist()}]
        assert "".join(ours.stream(QUESTIONS[0])) == expected[0]["generated_text"]


@pytest.mark.slow
def test_text2text_has_the_shapes_of_transformers_4(flan_t5_small):
    """Version 5 no longer has this pipeline."""
    if not (old := os.environ.get("SNUG_TRANSFORMERS_4")):
        pytest.skip("'scripts/check-all examples' installs transformers 4")
    twice = {"do_sample": True, "top_k": 1, "num_return_sequences": 2}
    cases = [
        (inputs, {"num_beams": 1, "max_new_tokens": 8} | arguments)
        for inputs in (QUESTIONS[0], QUESTIONS[:1], QUESTIONS)
        for arguments in (
            {},
            twice,
            {"num_beams": 4, "num_return_sequences": 2},
            {"clean_up_tokenization_spaces": True, "min_length": 7},
        )
    ]
    script = (
        "import json, sys, transformers\n"
        "made = transformers.pipeline('text2text-generation', model=sys.argv[1])\n"
        "print(json.dumps([made(inputs, **arguments) for inputs, arguments in json.loads(sys.argv[2])]))"
    )
    command = [sys.executable, "-c", script, flan_t5_small, json.dumps(cases)]
    expected = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": old}))
    with package.pipeline("text2text-generation", model=flan_t5_small) as ours:
        assert [ours(inputs, **arguments) for inputs, arguments in cases] == expected
