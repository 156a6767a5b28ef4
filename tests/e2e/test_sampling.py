"""The sampling options, against transformers' own logits processors."""

import json

import pytest
import torch
from transformers import (
    EpsilonLogitsWarper,
    EtaLogitsWarper,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TopHLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
    TypicalLogitsWarper,
)

from reference import TOLERANCES, Reference
from tiny_models import VOCAB_SIZE, edit_json, prompt

PROMPT = prompt(16)
# In transformers' order.
WARPERS = {
    "top_h": TopHLogitsWarper,
    "top_k": TopKLogitsWarper,
    "top_p": TopPLogitsWarper,
    "min_p": MinPLogitsWarper,
    "typical_p": TypicalLogitsWarper,
    "epsilon_cutoff": EpsilonLogitsWarper,
    "eta_cutoff": EtaLogitsWarper,
}
WITHOUT_FLAGS = {"top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"}


@pytest.fixture(scope="module")
def reference(tiny):
    return Reference(tiny("llama"))


def shaped_logits(reference, result, temperature=1.0, repetition_penalty=1.0, **limits):
    """What transformers would have sampled each of the result's tokens from."""
    history = torch.tensor([result["prompt_tokens"] + result["tokens"]])
    rows = []
    for step, row in enumerate(reference.logits(result["prompt_tokens"], result["tokens"])):
        seen = history[:, : len(result["prompt_tokens"]) + step]
        row = RepetitionPenaltyLogitsProcessor(repetition_penalty)(seen, row[None]) / temperature
        for name, warper in WARPERS.items():
            row = warper(limits[name])(seen, row) if name in limits else row
        rows.append(row[0])
    return torch.stack(rows)


def flags(settings):
    return [word for name, value in settings.items() for word in ("--" + name.replace("_", "-"), value)]


def run(snug, folder, *options, new_tokens=40):
    ids = ",".join(map(str, PROMPT))
    return snug.json("run", folder, "--token-ids", ids, "--max-new-tokens", new_tokens, *options)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.0},
        {"temperature": 0.5},
        {"temperature": 2.0},
        {"temperature": 1.5, "top_k": 4},
        {"temperature": 1.0, "top_p": 0.6},
        {"temperature": 1.2, "min_p": 0.2},
        {"temperature": 2.0, "top_k": 20, "top_p": 0.5},
        {"temperature": 0.8, "top_k": 10, "repetition_penalty": 1.5},
        {"temperature": 1.3, "top_h": 0.4},
        {"temperature": 1.3, "top_k": 30, "typical_p": 0.3},
        {"temperature": 0.9, "top_p": 0.9, "epsilon_cutoff": 0.03},
        {"temperature": 1.1, "eta_cutoff": 0.2},
    ],
    ids=str,
)
def test_samples_follow_the_distribution_of_transformers(snug, editable, reference, settings):
    folder = editable("llama")
    edit_json(
        folder / "generation_config.json",
        **{name: settings[name] for name in settings.keys() & WITHOUT_FLAGS},
    )
    options = flags({name: value for name, value in settings.items() if name not in WITHOUT_FLAGS})
    rows, tokens = [], []
    for seed in range(4):
        result = run(snug, folder, *options, "--seed", seed, "--ignore-eos", new_tokens=230)
        reference.check(result, "f32", greedy=False)  # The printed log-probabilities are the unshaped ones.
        rows.append(shaped_logits(reference, result, **settings).log_softmax(-1))
        tokens += result["tokens"]
    logprobs = torch.cat(rows)
    drawn = logprobs[range(len(tokens)), tokens]
    assert drawn.isfinite().all(), "a token was drawn that the filters exclude"

    # If the draws follow the distribution, the sum of their log-probabilities has this mean and variance.
    chances, logprobs = logprobs.exp(), logprobs.nan_to_num(neginf=0.0)
    means = (chances * logprobs).sum(-1)
    variances = (chances * logprobs**2).sum(-1) - means**2
    assert abs(drawn.sum() - means.sum()) < 4 * variances.sum().sqrt()
    if settings.keys() & WARPERS.keys():
        assert (drawn == logprobs.min(-1).values)[variances > 0].any(), (
            "the last allowed token is never drawn"
        )


@pytest.mark.parametrize("penalty", [0.7, 1.3, 5.0])
def test_greedy_with_a_repetition_penalty(snug, tiny, reference, penalty):
    result = snug.generate(tiny("llama"), PROMPT, 100, "--repetition-penalty", penalty)
    rows = shaped_logits(reference, result, repetition_penalty=penalty)
    assert (rows.max(-1).values - rows[range(100), result["tokens"]]).max() <= TOLERANCES["f32"]
    assert result["tokens"] != snug.generate(tiny("llama"), PROMPT, 100)["tokens"]


@pytest.mark.parametrize("narrowing", [("--top-k", 1), ("--top-p", 1e-6)])
def test_the_narrowest_filters_are_greedy(snug, tiny, narrowing):
    result = snug.generate(tiny("llama"), PROMPT, 40, *narrowing, temperature=2)
    assert result["tokens"] == snug.generate(tiny("llama"), PROMPT, 40)["tokens"]


def test_a_seed_repeats_an_answer_and_no_seed_does_not(snug, tiny):
    def sample(*options):
        return snug.generate(tiny("llama"), PROMPT, 40, *options, temperature=1)["tokens"]

    assert sample("--seed", 0) == sample("--seed", 0)
    assert sample("--seed", 0) != sample("--seed", 2**40)
    assert sample() != sample()


def test_defaults_come_from_the_generation_config(snug, tiny, editable):
    settings = {"temperature": 1.7, "top_k": 9, "top_p": 0.8, "repetition_penalty": 1.4}
    folder = editable("llama")
    edit_json(folder / "generation_config.json", do_sample=True, **settings)

    def sample(model, **options):
        return run(snug, model, "--seed", 3, "--ignore-eos", *flags(options))["tokens"]

    assert sample(folder) == sample(tiny("llama"), **settings)
    assert sample(folder, top_k=2) == sample(tiny("llama"), **settings | {"top_k": 2})


def test_a_model_that_does_not_ask_for_sampling_is_greedy(snug, editable):
    folder = editable("llama")
    edit_json(folder / "generation_config.json", do_sample=False, temperature=1.7)
    assert run(snug, folder, "--ignore-eos")["tokens"] == snug.generate(folder, PROMPT, 40)["tokens"]


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
@pytest.mark.parametrize("as_list", [False, True])
def test_end_of_sequence(snug, editable, file, as_list):
    folder = editable("llama")
    tokens = snug.generate(folder, PROMPT, 40)["tokens"]
    unused = min(set(range(VOCAB_SIZE)) - set(tokens))
    end = tokens[10]
    (folder / "generation_config.json").unlink()
    if file != "config.json":
        edit_json(folder / "config.json", eos_token_id=tokens[0])  # Overruled.
        (folder / file).write_text(json.dumps({}))
    edit_json(folder / file, eos_token_id=[unused, end] if as_list else end)

    result = run(snug, folder, "--temperature", 0)
    assert (result["finish_reason"], result["tokens"]) == ("eos", tokens[: tokens.index(end) + 1])
    ignoring = snug.generate(folder, PROMPT, 40)
    assert (ignoring["finish_reason"], ignoring["tokens"]) == ("length", tokens)


def test_stop_texts(snug, smollm2):
    command = (
        "run",
        smollm2,
        "Monday, Tuesday, Wednesday,",
        "--raw",
        "--temperature",
        0,
        "--max-new-tokens",
        10,
    )
    whole = snug.json(*command)["text"]
    assert whole.startswith(" Thursday, Friday, Saturday")
    # This one begins inside one token and ends inside a later one.
    stopped = snug.json(*command, "--stop", "never said", "--stop", "day, Sat")
    assert (stopped["finish_reason"], stopped["text"]) == ("stop", " Thursday, Fri")
    assert snug(*command, "--stop", "day, Sat").stdout.rstrip("\n") == " Thursday, Fri"
    # Text that was held back as a possible start of a stop text is released at the end.
    unstopped = snug.json(*command, "--stop", whole[-5:] + "never said")
    assert (unstopped["finish_reason"], unstopped["text"]) == ("length", whole)
