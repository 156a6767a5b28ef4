"""One call of a pipeline: its arguments as a request, and the engine's events as transformers' results."""

import difflib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from snug._arguments import GenerationArguments, PipelineArguments, Streamer
from snug._errors import BadInputError

Chat = Sequence[Mapping[str, Any]]
Prompt = str | Chat

_LENGTHS = ("max_new_tokens", "max_length")
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")
# The engine checks these itself.
_PASSED_ON = (
    *_LENGTHS,
    *("min_new_tokens", "min_length", "do_sample", "repetition_penalty", "seed", "num_return_sequences"),
    *("eos_token_id", "stop_strings", "stop_sequence", "skip_special_tokens", "clean_up_tokenization_spaces"),
    *("num_beams", "length_penalty", "early_stopping", "renormalize_logits", "no_repeat_ngram_size"),
    *("encoder_no_repeat_ngram_size", "encoder_repetition_penalty", "bad_words_ids", "sequence_bias"),
    *("suppress_tokens", "begin_suppress_tokens", "forced_bos_token_id", "forced_eos_token_id"),
    *("exponential_decay_length_penalty", "penalty_alpha", "guidance_scale", "num_beam_groups"),
    "diversity_penalty",
)
_FORMS = ("json_schema", "response_format")
# What a GenerationConfig holds that is no setting, or that the checkpoint has already told the engine.
_NOT_SETTINGS = ("transformers_version", "bos_token_id", "decoder_start_token_id", "cache_implementation")


def is_chat(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], Mapping)


def overlaid(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Refuses unknown names. Either length replaces both of the defaults'."""
    given = dict(given)
    if (config := given.pop("generation_config", None)) is not None:
        stated = config if isinstance(config, Mapping) else config.to_diff_dict()
        settings = {
            name: value for name, value in stated.items() if name[0] != "_" and name not in _NOT_SETTINGS
        }
        defaults = overlaid(defaults, settings)
    for name, value in given.items():
        if name not in GenerationArguments.__annotations__ and value is not None:
            close = difflib.get_close_matches(name, PipelineArguments.__annotations__, 1, 0.8)
            advice = (
                "Leave it out."
                if not close
                else "Give it to snug.pipeline() instead."
                if close == [name]
                else f"Did you mean `{close[0]}`?"
            )
            raise BadInputError(f"`{name}` is not supported here. {advice}")
    if any(given.get(name) is not None for name in _LENGTHS):
        defaults = {name: value for name, value in defaults.items() if name not in _LENGTHS}
    return {**defaults, **given}


def _plain(value: Any) -> Any:
    """For numpy's and torch's numbers, and any kind of mapping or sequence."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping | Sequence) and not isinstance(value, bytes):
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise BadInputError(
        f"a {type(value).__name__} cannot be sent to the engine. Give texts, numbers and lists."
    )


class Call:
    def __init__(self, arguments: Mapping[str, Any], has_encoder: bool) -> None:
        self._arguments = {name: value for name, value in arguments.items() if value is not None}
        self._has_encoder = has_encoder
        self.answer_count: int = self._arguments.get("num_return_sequences", 1)
        self.streamer: Streamer | None = self._arguments.get("streamer")
        self.returns_exceptions = bool(self._arguments.get("return_exceptions"))
        self._form = {name: self._arguments[name] for name in _FORMS if name in self._arguments}
        if pydantics := getattr(self._form.get("json_schema"), "model_json_schema", None):
            self._form["json_schema"] = pydantics()
        if self._arguments.get("handle_long_generation", "hole") != "hole":
            raise BadInputError("`handle_long_generation` must be 'hole' or None.")
        if self.streamer is not None and not hasattr(self.streamer, "on_finalized_text"):
            raise BadInputError(
                "`streamer` must have on_finalized_text(), as TextStreamer does. Or use stream()."
            )

    def body(self, prompt: Prompt) -> bytes:
        return json.dumps(self.fields(prompt), default=_plain, ensure_ascii=False).encode(errors="replace")

    def fields(self, prompt: Prompt) -> dict[str, Any]:
        given = self._arguments
        passed = (*_PASSED_ON, *(_SAMPLING if given.get("do_sample") else ()))
        parameters = {name: given[name] for name in passed if name in given}
        if isinstance(biases := parameters.get("sequence_bias"), Mapping):
            parameters["sequence_bias"] = list(biases.items())
        parameters["truncation"] = given.get("truncation", False) not in (False, "do_not_truncate")
        body: dict[str, Any] = {"parameters": parameters, "keep_end": "handle_long_generation" in given}
        encoding = dict(given.get("tokenizer_encode_kwargs", {}))
        adds_special_tokens = encoding.pop("add_special_tokens", given.get("add_special_tokens", True))
        if isinstance(prompt, str):
            if encoding:
                raise BadInputError(
                    f"`tokenizer_encode_kwargs`: {', '.join(encoding)} is not supported for a text."
                )
            body |= {"inputs": given.get("prefix", "") + prompt, "add_special_tokens": adds_special_tokens}
        elif is_chat(prompt) and all(isinstance(message, Mapping) for message in prompt):
            body |= {"messages": prompt, "tools": given.get("tools"), "chat_template_kwargs": encoding}
            body["continue_final_message"] = self._continues(prompt)
        else:
            raise BadInputError(
                "a prompt must be a string, or a list of messages such as {'role': 'user', 'content': 'Hi'}, "
                f"not {prompt!r:.60}."
            )
        return body | self._form

    def results(self, prompt: Prompt, events: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        lead_tokens: list[int] = []
        answers: dict[int, list[Mapping[str, Any]]] = {}
        for event in events:
            if "lead_tokens" in event:
                lead_tokens = event["lead_tokens"]
            else:
                answers.setdefault(event["index"], []).append(event)
        if self._arguments.get("return_tensors"):
            return [
                {"generated_token_ids": lead_tokens + [one["token"] for one in answer]}
                for answer in answers.values()
            ]
        texts = ("".join(one["text"] for one in answer) for answer in answers.values())
        return [{"generated_text": self._shaped(prompt, text)} for text in texts]

    def _continues(self, chat: Chat) -> bool:
        return bool(self._arguments.get("continue_final_message", chat[-1].get("role") == "assistant"))

    def _shaped(self, prompt: Prompt, text: str) -> Prompt:
        if self._has_encoder or not self._arguments.get("return_full_text", True):
            return text
        if isinstance(prompt, str):
            return prompt + text
        if not self._continues(prompt):
            return [*prompt, {"role": "assistant", "content": text}]
        begun = prompt[-1].get("content") or ""
        content = begun + text if isinstance(begun, str) else [*begun, {"type": "text", "text": text}]
        return [*prompt[:-1], {"role": prompt[-1]["role"], "content": content}]
