"""Random adapters, saved by PEFT, and what PEFT makes of them."""

import warnings

import peft
import torch

from reference import Reference

ALL = {"target_modules": "all-linear"}


def _base(folder, vocabulary):
    reference = Reference(folder)
    if vocabulary:
        reference.model.resize_token_embeddings(vocabulary, mean_resizing=False)
    return reference


@torch.no_grad()
def _train(model, seed):
    """PEFT's own start changes nothing. Here every trained number matters."""
    generator = torch.Generator().manual_seed(seed)
    for name, values in model.named_parameters():
        if values.requires_grad:
            deviation = (
                0.2 if values.dim() == 1 else 0.3 if "embedding_" in name else 0.5 / values.shape[1] ** 0.5
            )
            values += torch.randn(values.shape, generator=generator) * deviation


def save_adapter(base, folder, *, vocabulary=None, seed=0, dtype=None, pickled=False, **settings):
    """Returns a Reference: the saved adapter, as PEFT loads it. `vocabulary` resizes the base first."""
    with warnings.catch_warnings(), torch.random.fork_rng():
        warnings.simplefilter("ignore")
        torch.manual_seed(seed)
        config = peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | settings)
        model = peft.get_peft_model(_base(base, vocabulary).model, config)
        _train(model, seed)
        model.to(dtype).save_pretrained(folder, safe_serialization=not pickled)
        reference = _base(base, vocabulary)
        peft.PeftModel.from_pretrained(reference.model, folder).eval()
    return reference
