"""transformers' arguments for a pipeline and for a call, and snug's own beside them."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict

# Bytes, or a text such as "4GiB".
Size = int | str


class Streamer(Protocol):
    """Such as transformers' TextStreamer and TextIteratorStreamer."""

    @property
    def on_finalized_text(self) -> Callable[..., object]: ...


class GenerationArguments(TypedDict, total=False):
    """What a call takes. Those given to snug.pipeline() are every call's defaults."""

    max_new_tokens: int | None
    max_length: int | None
    min_new_tokens: int | None
    min_length: int | None
    do_sample: bool | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    num_return_sequences: int | None
    eos_token_id: int | Sequence[int] | None
    stop_strings: str | Sequence[str] | None
    stop_sequence: str | None
    generation_config: Any
    streamer: Streamer | None

    prefix: str | None
    add_special_tokens: bool | None
    truncation: bool | str | None
    handle_long_generation: Literal["hole"] | None
    continue_final_message: bool | None
    tools: Sequence[Mapping[str, Any]] | None
    tokenizer_encode_kwargs: Mapping[str, Any] | None

    json_schema: Any  # A mapping, its JSON text, or a Pydantic model.
    response_format: Mapping[str, Any] | None
    return_exceptions: bool | None

    return_full_text: bool | None
    return_text: bool | None
    return_tensors: bool | None
    clean_up_tokenization_spaces: bool | None

    num_beams: int | None
    length_penalty: float | None
    early_stopping: bool | Literal["never"] | None
    renormalize_logits: bool | None
    no_repeat_ngram_size: int | None
    encoder_no_repeat_ngram_size: int | None
    encoder_repetition_penalty: float | None
    bad_words_ids: Sequence[Sequence[int]] | None
    sequence_bias: Mapping[tuple[int, ...], float] | Sequence[Sequence[Any]] | None
    suppress_tokens: Sequence[int] | None
    begin_suppress_tokens: Sequence[int] | None
    forced_bos_token_id: int | None
    forced_eos_token_id: int | Sequence[int] | None
    exponential_decay_length_penalty: tuple[int, float] | None
    top_h: float | None
    typical_p: float | None
    epsilon_cutoff: float | None
    eta_cutoff: float | None

    # Only the value that does nothing is taken.
    penalty_alpha: float | None
    guidance_scale: float | None
    num_beam_groups: int | None
    diversity_penalty: float | None
    skip_special_tokens: bool | None

    # These cannot change the answer here.
    batch_size: int | None
    num_workers: int | None
    padding: bool | str | None
    pad_token_id: int | None
    use_cache: bool | None
    remove_invalid_values: bool | None
    tokenizer: Any


class PipelineArguments(GenerationArguments, total=False):
    """What snug.pipeline() takes."""

    # As the options of `snug serve`.
    ram: Size | None
    vram: Size | Sequence[Size] | None
    context: int | None
    concurrency: int | None
    threads: int | None
    prefill_chunk: int | None
    overflow: Literal["auto", "cpu", "stream"] | None
    tp: int | None
    kv_dtype: Literal["auto", "q8"] | None
    quantize: Literal["int8", "int4"] | None
    speculate: str | None
    draft: str | os.PathLike[str] | None
    max_image_tokens: int | None
    lora: str | os.PathLike[str] | None

    shared: bool
    quiet: bool

    revision: str | None
    token: str | bool | None
    device: Any
    device_map: str | Mapping[str, Any] | None
    dtype: Any
    torch_dtype: Any
    assistant_model: str | os.PathLike[str] | None
    model_kwargs: Mapping[str, Any] | None
    trust_remote_code: bool | None
    use_fast: bool | None
    framework: str | None
