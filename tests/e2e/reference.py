"""What transformers computes in float32, and how close snug must come to it."""

import functools
from pathlib import Path

import numpy as np
import torch
import transformers

import disk_cache
import random_weights
from random_weights import model_class
from tiny_models import VOCAB_SIZE

# The largest allowed error in a log-probability, by the checkpoint's type.
# A quantised one is compared with its dequantised weights.
TOLERANCES = {"f32": 0.005, "f16": 0.05, "bf16": 0.12, "quantised": 0.15}
_SOURCES = [disk_cache.file_digest(path) for path in (__file__, random_weights.__file__)]


class Reference:
    """Logits come from the disk cache where they can, and the model is loaded only when it is needed."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._digests = self._digest(sorted(path.name for path in self._folder.iterdir() if path.is_file()))
        self._may_be_changed = False
        # Kernel paths mostly give the same tokens.
        self.logprobs = functools.lru_cache(maxsize=4)(lambda *lists: self.logits(*lists).log_softmax(-1))

    def _digest(self, names):
        return {name: disk_cache.file_digest(self._folder / name) for name in names}

    @functools.cached_property
    def _model(self):
        kind = model_class(transformers.AutoConfig.from_pretrained(self._folder))
        model, report = kind.from_pretrained(
            self._folder,
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
        )
        assert not report["missing_keys"], "transformers would fill these with random numbers"
        return model

    @property
    def model(self):
        """The caller may change it, so from here on this reference does without the disk cache."""
        self._may_be_changed = True
        return self._model

    def logits(self, prompt_tokens, tokens):
        """Row i holds the logits from which tokens[i] was chosen, so one near tie spoils no later row."""
        lists = list(map(int, prompt_tokens)), list(map(int, tokens))
        if self._may_be_changed:
            return self._compute(*lists)

        def write(file):
            np.save(file, self._compute(*lists).numpy())
            # Afterwards, since the model may be loaded late, and float32 weights stay mapped from their file.
            assert self._digest(self._digests) == self._digests, f"{self._folder} has changed while in use"

        with disk_cache.entry((_SOURCES, self._digests, lists), write) as file:
            return torch.from_numpy(np.load(file))

    @torch.no_grad()
    def _compute(self, prompt_tokens, tokens):
        model = self._model
        if model.config.is_encoder_decoder:
            answer = torch.tensor([[model.config.decoder_start_token_id, *tokens[:-1]]])
            return model(torch.tensor([prompt_tokens]), decoder_input_ids=answer, use_cache=False).logits[0]
        ids = torch.tensor([[*prompt_tokens, *tokens[:-1]]])
        return model(ids, logits_to_keep=len(tokens), use_cache=False).logits[0]

    def check(self, result, dtype, greedy=True):
        """Checks the JSON of a `snug run`."""
        tolerance = TOLERANCES[dtype]
        rows = self.logprobs(tuple(result["prompt_tokens"]), tuple(result["tokens"]))
        for step, (row, token, logprob) in enumerate(
            zip(rows, result["tokens"], result["logprobs"], strict=True)
        ):
            expected = row[token].item()
            assert abs(logprob - expected) <= tolerance, f"step {step}"
            if greedy:
                assert row.max().item() - expected <= tolerance, f"step {step}: {token} is not {row.argmax()}"

    def check_greedy_and_hot(self, snug, folder, dtype, prompt_tokens, new_tokens):
        greedy = snug.generate(folder, prompt_tokens, new_tokens)
        assert greedy["prompt_tokens"] == prompt_tokens
        assert len(greedy["tokens"]) == new_tokens
        self.check(greedy, dtype)
        # A random model's greedy answer may loop over a few tokens. A hot one reaches the whole vocabulary.
        hot = snug.generate(
            folder, prompt_tokens, new_tokens, "--seed", 1, "--top-k", VOCAB_SIZE, temperature=3
        )
        self.check(hot, dtype, greedy=False)
