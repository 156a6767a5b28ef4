"""Ids and decoded text from tokenizer.json, against the tokenizers library."""

import itertools
import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

from test_tokenizer_support import (
    LLAMA3_PATTERN,
    SAMPLES,
    VARIANTS,
    Driver,
    byte_level,
    download,
    llama3,
    random_texts,
    save,
    spelling,
)

REAL = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "FacebookAI/xlm-roberta-base",
]


def assert_same_ids(driver, reference, count):
    added = [token.content for token in reference.get_added_tokens_decoder().values()][:12]
    texts = random_texts(count, added)
    driver.assert_encodes_like(lambda text: reference.encode(text).ids, texts)
    driver.assert_encodes_like(
        lambda text: reference.encode(text, add_special_tokens=False).ids, SAMPLES, False
    )
    return texts


def assert_same_text(driver, reference, texts):
    """Real sequences and random ones, from the start and after a prompt."""
    generator = random.Random(2)
    size = reference.get_vocab_size()
    sequences = [reference.encode(text).ids for text in texts[:300]]
    for limit in [300, size + 5] * 150:
        sequences.append([generator.randrange(limit) for _ in range(generator.randrange(10))])
    cuts = [0] * len(sequences) + [generator.randint(0, len(ids)) for ids in sequences]
    cases = [(ids[:cut], ids[cut:]) for ids, cut in zip(sequences * 2, cuts, strict=True)]
    for (context, ids), text in zip(cases, driver.decode(cases), strict=True):
        prompt, whole = reference.decode(context), reference.decode(context + ids)
        if whole.startswith(prompt) and "\ufffd" not in prompt:
            assert prompt + text == whole, (context, ids)
        elif "\ufffd" not in whole:  # The prompt ends within a character, which the new tokens finish.
            assert whole.endswith(text), (context, ids)
            assert not text[0].isascii(), (context, ids)


@pytest.mark.parametrize("name", REAL)
def test_real_tokenizers(name):
    folder = download(name, "tokenizer.json", "tokenizer_config.json", "config.json")
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    driver = Driver(folder)
    assert_same_text(driver, reference, assert_same_ids(driver, reference, 3000))
    assert driver.facts()["size"] == reference.get_vocab_size()


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants(tmp_path, variant):
    reference = save(VARIANTS[variant](), tmp_path)
    driver = Driver(tmp_path)
    assert_same_text(driver, reference, assert_same_ids(driver, reference, 1000))
    longest = max(len(reference.decode([token]).encode()) for token in range(reference.get_vocab_size()))
    assert longest <= driver.facts()["longest_token_bytes"] <= 2 * longest


@pytest.mark.parametrize("variant", ["neox", "llama2-prepend", "llama2-first"])
def test_added_tokens_with_every_flag(tmp_path, variant):
    tokenizer = VARIANTS[variant]()
    names = ["lstrip", "rstrip", "single_word", "normalized"]
    for number, flags in enumerate(itertools.product([False, True], repeat=4)):
        tokenizer.add_tokens([AddedToken(f"T{number}", **dict(zip(names, flags, strict=True)))])
    tokenizer.add_tokens(["    ", "  ", "cafe\u0301", "日本 語"])
    reference = save(tokenizer, tmp_path)
    texts = random_texts(2000, [f"T{number}" for number in range(16)] + ["café", "日本 語"])
    driver = Driver(tmp_path)
    driver.assert_encodes_like(lambda text: reference.encode(text).ids, texts)
    assert_same_text(driver, reference, texts)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["removed", "isolated", "contiguous", "merged_with_previous", "merged_with_next"]
)
def test_split_behaviors(tmp_path, behavior, invert):
    for pattern in ["e", Regex(r"[\s,]"), Regex(r"\d*"), Regex(r"(?=e)|^\w{,2}|\W$|[\S-]\u0020")]:
        reference = save(byte_level([pre_tokenizers.Split(pattern, behavior, invert), spelling()]), tmp_path)
        assert_same_ids(Driver(tmp_path), reference, 100)


def every_character():
    ranges = [range(0x3400), range(0xA000, 0xAD00), range(0xF900, 0x20000), range(0x2B700, 0x32500, 7)]
    return [chr(code) for code in itertools.chain(*ranges)]


def assert_same_on_every_character(folder, tokenizer, template):
    reference = save(tokenizer, folder)
    characters = every_character()
    texts = ["".join(map(template.format, characters[at : at + 64])) for at in range(0, len(characters), 64)]
    expected = dict(zip(texts, reference.encode_batch_fast(texts), strict=True))
    Driver(folder).assert_encodes_like(lambda text: expected[text].ids, texts)


@pytest.mark.parametrize(
    "pattern", [r"\p{L}", r"\p{N}|\s", r"[\p{P}\p{M}]", r"\p{S}|\p{Lu}", r"\w", r"[^\w]"]
)
def test_character_classes_agree_with_oniguruma(tmp_path, pattern):
    tokenizer = byte_level([spelling()], normalizers.Replace(Regex(pattern), ""))
    assert_same_on_every_character(tmp_path, tokenizer, "{}")


@pytest.mark.parametrize("form", ["NFC", "NFKC", "NFKD"])
def test_normal_forms_agree_on_every_character(tmp_path, form):
    tokenizer = byte_level([pre_tokenizers.WhitespaceSplit(), spelling()], getattr(normalizers, form)())
    assert_same_on_every_character(tmp_path, tokenizer, "a{}\u0323 ")


def test_layout_of_the_file_does_not_matter(tmp_path):
    reference = llama3()
    content = json.loads(reference.to_str())
    assert content["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] == LLAMA3_PATTERN
    joined = content | {
        "model": content["model"] | {"merges": [" ".join(m) for m in content["model"]["merges"]]}
    }
    pretty = json.dumps(content, indent=2, ensure_ascii=False)
    for layout in [
        json.dumps(content, sort_keys=True, separators=(",", ":")).encode(),
        json.dumps(joined).encode(),
        pretty.replace("\n", "\r\n").encode("utf-8-sig"),
        pretty.encode("utf-16"),
    ]:
        (tmp_path / "tokenizer.json").write_bytes(layout)
        assert_same_ids(Driver(tmp_path), reference, 20)


def test_the_command_line_gives_the_same_ids(snug, smollm2):
    reference = Tokenizer.from_file(str(smollm2 / "tokenizer.json"))
    for text in SAMPLES[2:9]:
        assert snug.json("tokenize", smollm2, text)["tokens"] == reference.encode(text).ids


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_saved_on_windows(snug, smollm2, encoding):
    text = "Größe?\n\nOne\rtwo.\n"
    expected = Tokenizer.from_file(str(smollm2 / "tokenizer.json")).encode(text).ids
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert snug.json("tokenize", smollm2, stdin=saved)["tokens"] == expected
