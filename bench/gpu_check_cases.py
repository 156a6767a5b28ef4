"""What gpu_check.py times. Targets are tokens a second on an H100, and 0 where there is none."""

from dataclasses import dataclass

SMALL, LARGE, MIXTURE = "llama-3.2-1b", "llama-3-8b", "qwen3-30b-a3b"
# The shape's file leaves these to transformers' defaults.
MIXTURE_SIZES = {
    "vocab_size": 151_936,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}
# How often a draft of at least so many bits picked the true token, on SmolLM2-1.7B's own greedy answers.
ACCEPTANCE = {8: 0.963, 5.5: 0.946, 0: 0.899}


@dataclass(frozen=True)
class Bench:
    """One sequence, through `snug bench`."""

    shape: str
    decode_target: int
    prefill_target: int
    options: tuple[str, ...] = ()
    form: str = "bf16"
    prompt_tokens: int = 512
    # Random weights say nothing of acceptance, so decoding is then estimated from the passes' times.
    drafts: bool = False
    gpus: int = 1  # That the one GPU stands in for.
    link_share_target: float = 0  # Of the link's speed, on the bytes that VRAM lacks.


@dataclass(frozen=True)
class Crowd:
    """Clients of the large model over HTTP, each with 128 tokens in and 128 out."""

    clients: int
    target: int
    options: tuple[str, ...] = ()
    schema_share_target: float = 0  # If given, they go again with a JSON schema.


def _within(vram: str) -> tuple[str, ...]:
    return "--vram", vram, "--threads", "4"


RESIDENT = {
    "1b": Bench(SMALL, 1000, 72_000),
    "8b": Bench(LARGE, 225, 24_700),
    "8b-tight": Bench(LARGE, 220, 21_000, _within("14.53GiB")),
    "8b-long": Bench(LARGE, 200, 24_000, prompt_tokens=8000),
}
OVERFLOW = {
    "8gib": Bench(LARGE, 0, 4700, _within("8GiB"), link_share_target=0.9),
    "8gib-long": Bench(LARGE, 0, 15_000, _within("8GiB"), prompt_tokens=4096),
    "8gib-draft": Bench(LARGE, 90, 0, _within("8GiB"), drafts=True),
    "6gib-draft": Bench(LARGE, 30, 0, _within("6GiB"), drafts=True),
    "8b-draft": Bench(LARGE, 300, 0, ("--threads", "4"), drafts=True),
}
CROWDS = {
    "16-clients": Crowd(16, 2400),
    "64-clients": Crowd(64, 6300, schema_share_target=0.9),
    "256-clients": Crowd(256, 9000),
    "64-tight": Crowd(64, 5000, ("--vram", "14.53GiB")),
}
TEAMS = {f"tp{count}": Bench(LARGE, 0, 0, ("--tp", str(count)), gpus=count) for count in (2, 4)}
FORMATS = {
    "q4_0": Bench(LARGE, 400, 17_000, form="q4_0"),
    "gptq": Bench(LARGE, 350, 17_000, form="gptq"),
    "awq": Bench(LARGE, 350, 17_000, form="awq"),
    "fp8": Bench(LARGE, 290, 20_000, form="fp8"),
}
EXPERTS = {
    "30b": Bench(MIXTURE, 440, 13_500, form="q4_0"),
    "30b-8gib": Bench(MIXTURE, 90, 4100, _within("8GiB"), form="q4_0"),
}
