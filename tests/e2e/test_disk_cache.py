"""The cache of tiny models and references never changes what a test sees."""

import os

import pytest
import torch

import disk_cache
import tiny_models
from reference import Reference
from tiny_models import edit_json, edit_tensors, prompt, save, save_cached, with_different_head

REQUEST = prompt(9), prompt(3, seed=1)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "FOLDER", tmp_path / "cache")
    return disk_cache.FOLDER


def contents(top):
    return {path.relative_to(top): path.read_bytes() for path in top.rglob("*") if path.is_file()}


def read(key, content=None):
    with disk_cache.entry(key, lambda file: file.write(content)) as file:
        return file.read()


def test_a_cached_model_is_the_saved_one_whatever_became_of_its_copies(tmp_path, monkeypatch):
    save(tiny_models.EVERY["gptq"], tmp_path / "saved" / "model", "f16")
    save_cached("gptq", tmp_path / "first" / "model", "f16")
    edit_json(tmp_path / "first" / "model" / "config.json", vocab_size=1)
    monkeypatch.delattr(tiny_models, "save")
    save_cached("gptq", tmp_path / "second" / "model", "f16")
    assert contents(tmp_path / "second") == contents(tmp_path / "saved")


def test_known_logits_need_no_model(tiny, editable, monkeypatch):
    expected = Reference(tiny("llama")).logits(*REQUEST)
    monkeypatch.delattr("reference.model_class")
    assert torch.equal(Reference(editable("llama")).logits(*REQUEST), expected)


def test_other_tokens_settings_and_weights_have_their_own_logits(editable):
    folder = editable("llama")
    seen = [Reference(folder).logits(*REQUEST), Reference(folder).logits(prompt(9, seed=2), REQUEST[1])]
    edit_json(folder / "config.json", rms_norm_eps=0.1)
    seen.append(Reference(folder).logits(*REQUEST))
    edit_tensors(folder, with_different_head)
    seen.append(Reference(folder).logits(*REQUEST))
    assert len({logits.sum().item() for logits in seen}) == len(seen)


def test_a_changed_model_neither_reads_nor_writes_the_cache(tiny):
    changed = Reference(tiny("llama"))
    changed.model.lm_head.weight.data.zero_()
    assert not changed.logits(*REQUEST).any()
    assert Reference(tiny("llama")).logits(*REQUEST).any()
    assert not changed.logits(*REQUEST).any()


def test_a_checkpoint_that_changes_before_it_is_loaded_is_refused(editable):
    folder = editable("llama")
    reference = Reference(folder)
    edit_tensors(folder, with_different_head)
    with pytest.raises(AssertionError, match="has changed"):
        reference.logits(*REQUEST)


def test_a_failed_write_leaves_nothing(cache):
    with pytest.raises(TypeError):
        read("key", "not bytes")
    assert not list(cache.iterdir())


def test_pruning_keeps_what_was_used_last(cache, monkeypatch):
    for key in "abc":
        read(key, key.encode())
    for path in cache.iterdir():
        os.utime(path, (0, 0))
    assert read("a") + read("c") == b"ac"
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 2)
    disk_cache.prune()
    assert sorted(contents(cache).values()) == [b"a", b"c"]
