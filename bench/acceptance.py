"""How often each draft that a GPU makes of a model picks the model's own token. Needs no GPU.

transformers writes the answers, and then reads them again with the draft's weights. That is slightly
pessimistic, since snug's drafts see the true keys and values of all but the last few tokens.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

_BLOCK_INPUTS = 32


def top_bytes(weights: torch.Tensor) -> torch.Tensor:
    """bf16 without its last four bits, which are taken to be in the middle of their range."""
    return (weights.bfloat16().view(torch.int16) & ~15 | 8).view(torch.bfloat16).float()


def rounded(weights: torch.Tensor, bits: int) -> torch.Tensor:
    """As Q4_0, Q5_0 and Q6_0 do it: a block's largest weight gets the lowest code."""
    blocks = weights.reshape(-1, _BLOCK_INPUTS)
    zero = 2 ** (bits - 1)
    scales = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -zero
    codes = (blocks / scales).nan_to_num().add(0.5).floor().clamp(max=zero - 1)
    return (codes * scales.half()).reshape(weights.shape)


DRAFTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "top bytes": top_bytes,
    **{f"a copy in {bits}.5 bits": functools.partial(rounded, bits=bits) for bits in (6, 5, 4)},
}


def choose(logits: torch.Tensor, temperature: float, seed: int, position: int) -> int:
    """Gumbel-max, with the same noise for the model and its draft."""
    uniform = torch.rand(logits.shape, generator=torch.Generator().manual_seed(seed << 32 | position))
    return int((logits - temperature * (-uniform.log()).log()).argmax())


def answer(model: Any, prompt: list[int], new_tokens: int, temperature: float, seed: int) -> list[int]:
    tokens, unseen, cache = list(prompt), prompt, None
    while len(tokens) < len(prompt) + new_tokens and tokens[-1] != model.config.eos_token_id:
        output = model(torch.tensor([unseen]), cache=cache)
        cache = output.cache
        unseen = [choose(output.logits[0, -1], temperature, seed, len(tokens))]
        tokens += unseen
    return tokens


def measure(folder: Path, requests: Sequence[str], new_tokens: int, temperature: float) -> dict[str, float]:
    """By draft, the share of the answers' tokens that it picks."""
    torch.set_grad_enabled(False)
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    chats = [[{"role": "user", "content": request}] for request in requests]
    prompts = [
        tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False) for chat in chats
    ]
    texts = [answer(model, prompt, new_tokens, temperature, seed) for seed, prompt in enumerate(prompts)]
    # New parameters leave a tied embedding table as it is.
    true = {layer: layer.weight for layer in model.modules() if isinstance(layer, torch.nn.Linear)}
    shares = {}
    for name, narrow in DRAFTS.items():
        for layer, weights in true.items():
            layer.weight = torch.nn.Parameter(narrow(weights))
        hits: list[bool] = []
        for seed, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
            logits = model(torch.tensor([text])).logits[0]
            positions = range(len(prompt), len(text))
            hits += (choose(logits[at - 1], temperature, seed, at) == text[at] for at in positions)
        shares[name] = sum(hits) / len(hits)
    return shares
