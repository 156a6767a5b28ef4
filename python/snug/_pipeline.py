"""snug.pipeline(), in the image of transformers'."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from snug._arguments import GenerationArguments, PipelineArguments
from snug._batching import answer_each
from snug._call import Call, Chat, Prompt, is_chat, overlaid
from snug._encoders import (
    POOLING_TASKS,
    FeatureExtractionPipeline,
    TextClassificationPipeline,
    check_arguments,
)
from snug._engine import Engine
from snug._errors import BadInputError, EngineStoppedError
from snug._images import UNSCALED_TOKENS, ImageCall, as_prompts, is_text_list
from snug._loaded import LoadedModel
from snug._loading import take_engine_settings

if TYPE_CHECKING:
    from typing_extensions import Unpack

Result = dict[str, Any]

# transformers' own, for whatever the checkpoint's generation_config.json leaves unsaid.
_SAMPLING_DEFAULTS = {"top_k": 50}
_TEXT_GENERATION_DEFAULTS = {"do_sample": True, "temperature": 0.7}


class Pipeline(LoadedModel):
    """A loaded model that generates text."""

    def __init__(self, engine: Engine, arguments: Mapping[str, Any], is_shared: bool) -> None:
        super().__init__(engine, is_shared)
        self._has_encoder: bool = engine.first_status["has_encoder"]
        stated = engine.first_status["generation_config"]
        usual = _SAMPLING_DEFAULTS | ({} if self._has_encoder else _TEXT_GENERATION_DEFAULTS)
        self._defaults = overlaid(usual | stated, arguments)

    @property
    def tokenizer(self) -> Any:
        """The one that was passed in, for the caller's own use. The engine reads the checkpoint's."""
        if isinstance(given := self._defaults.get("tokenizer"), str | os.PathLike | None):
            raise AttributeError(
                "snug tokenizes inside its engine. To have a tokenizer here too, pass "
                "tokenizer=AutoTokenizer.from_pretrained(...) to snug.pipeline()."
            )
        return given

    def stream(self, prompt: Prompt, **arguments: Unpack[GenerationArguments]) -> Generator[str, None, None]:
        """Yields the answer's text as it is made. Dropping or closing the iterator stops the work."""
        call = self._call(arguments)
        if call.answer_count != 1:
            raise BadInputError("only one answer can be streamed. Leave out `num_return_sequences`.")
        events = self._engine.events(call.body(prompt))
        return (event["text"] for event in events if event.get("text"))

    def _call(self, arguments: Mapping[str, Any]) -> Call:
        return Call(overlaid(self._defaults, arguments), self._has_encoder)

    def _run(self, inputs: Any, arguments: Mapping[str, Any]) -> Any:
        call = self._call(arguments)
        if isinstance(inputs, str | bytes | Mapping) or is_chat(inputs) or not _is_iterable(inputs):
            return self._answer_streamed(call, inputs) if call.streamer else self._answer(call, inputs)
        if call.streamer:
            raise BadInputError("a `streamer` takes one prompt, not a batch.")
        concurrency = self._engine.first_status["concurrency"]
        answers = answer_each(
            functools.partial(self._answer, call), inputs, concurrency, call.returns_exceptions
        )
        if not isinstance(inputs, list | tuple):
            return answers
        return [
            one[0] if self._has_encoder and isinstance(one, list) and len(one) == 1 else one
            for one in answers
        ]

    def _answer(self, call: Call, prompt: Any, unwanted: threading.Event | None = None) -> list[Result]:
        def attempt() -> list[Result]:
            with contextlib.closing(self._engine.events(body)) as events:
                wanted = itertools.takewhile(lambda _: not (unwanted and unwanted.is_set()), events)
                return call.results(prompt, wanted)

        body = call.body(prompt)
        if self._is_shared:
            # The engine ends with the worker that started it, which is no fault of this request.
            with contextlib.suppress(EngineStoppedError):
                return attempt()
        return attempt()

    def _answer_streamed(self, call: Call, prompt: Any) -> list[Result]:
        assert call.streamer
        show = call.streamer.on_finalized_text
        seen = []
        try:
            if call.answer_count != 1:
                raise BadInputError("a `streamer` takes one answer. Leave out `num_return_sequences`.")
            with contextlib.closing(self._engine.events(call.body(prompt))) as events:
                if (
                    isinstance(prompt, str)
                    and not self._has_encoder
                    and not getattr(call.streamer, "skip_prompt", True)
                ):
                    show(prompt)
                for event in events:
                    seen.append(event)
                    if event.get("text"):
                        show(event["text"])
        finally:
            show("", stream_end=True)  # Or a reader on another thread would wait for ever.
        return call.results(prompt, seen)


def _is_iterable(value: object) -> bool:
    return isinstance(value, Iterable) or hasattr(value, "__getitem__")  # A torch Dataset has only that.


class TextGenerationPipeline(Pipeline):
    task = "text-generation"

    @overload
    def __call__(self, text_inputs: Prompt, **arguments: Unpack[GenerationArguments]) -> list[Result]: ...
    @overload
    def __call__(
        self,
        text_inputs: list[str] | list[list[dict[str, Any]]] | list[Chat],
        **arguments: Unpack[GenerationArguments],
    ) -> list[list[Result]]: ...
    @overload
    def __call__(
        self, text_inputs: Iterable[Prompt], **arguments: Unpack[GenerationArguments]
    ) -> Iterable[Any]: ...
    def __call__(self, text_inputs: Any, **arguments: Unpack[GenerationArguments]) -> Any:
        """A text or a chat gives [{"generated_text": ...}], and a batch gives that for each prompt."""
        return self._run(text_inputs, arguments)


class Text2TextGenerationPipeline(Pipeline):
    task = "text2text-generation"

    @overload
    def __call__(self, inputs: str, **arguments: Unpack[GenerationArguments]) -> list[Result]: ...
    @overload
    def __call__(self, inputs: list[str], **arguments: Unpack[GenerationArguments]) -> list[Any]: ...
    @overload
    def __call__(self, inputs: Iterable[str], **arguments: Unpack[GenerationArguments]) -> Iterable[Any]: ...
    def __call__(self, inputs: Any, **arguments: Unpack[GenerationArguments]) -> Any:
        """A text gives [{"generated_text": ...}], and a list a flat list, unless each has several answers."""
        return self._run(inputs, arguments)


class ImageTextToTextPipeline(Pipeline):
    task = "image-text-to-text"

    def __call__(
        self,
        images: Any = None,
        text: Any = None,
        *,
        generate_kwargs: Mapping[str, Any] | None = None,
        **arguments: Unpack[GenerationArguments],
    ) -> Any:
        """A chat, or images and a text, give [{"input_text": ..., "generated_text": ...}].

        A list of chats gives that for each. A list of texts, with images for each, gives one flat list.
        """
        answers = self._run(as_prompts(images, text), {**(generate_kwargs or {}), **arguments})
        if images is None or not is_text_list(text):
            return answers
        return [one for results in answers for one in (results if isinstance(results, list) else [results])]

    def _call(self, arguments: Mapping[str, Any]) -> Call:
        return ImageCall(overlaid(self._defaults, arguments), has_encoder=False)


Model = str | os.PathLike[str]


@overload
def pipeline(
    task: Literal["text-generation"], model: Model, **arguments: Unpack[PipelineArguments]
) -> TextGenerationPipeline: ...
@overload
def pipeline(
    task: Literal["text2text-generation"], model: Model, **arguments: Unpack[PipelineArguments]
) -> Text2TextGenerationPipeline: ...
@overload
def pipeline(
    task: Literal["image-text-to-text"], model: Model, **arguments: Unpack[PipelineArguments]
) -> ImageTextToTextPipeline: ...
@overload
def pipeline(
    task: Literal["feature-extraction"], model: Model, **arguments: Any
) -> FeatureExtractionPipeline: ...
@overload
def pipeline(
    task: Literal["text-classification", "sentiment-analysis", "text-ranking"], model: Model, **arguments: Any
) -> TextClassificationPipeline: ...
@overload
def pipeline(
    task: None = None, *, model: Model, **arguments: Unpack[PipelineArguments]
) -> TextGenerationPipeline | Text2TextGenerationPipeline: ...
@overload
def pipeline(task: str, model: Model, **arguments: Any) -> Any: ...
def pipeline(task: str | None = None, model: Model | None = None, **arguments: Any) -> LoadedModel:
    """Loads a model in a child process, and returns once it is ready. See PipelineArguments for the rest.

    task: "text-generation", "image-text-to-text" or, for T5, "text2text-generation"; "feature-extraction" for
        an embedder; "text-classification" for a classifier or a reranker. By default the model decides.
    model: a Hub id, a folder, a weights file or a model.tar.gz.
    ram, vram: the engine's budgets, such as "4GiB". The default leaves this process room to grow.
    shared: use one engine for all of this user's processes that pass the same arguments.
    quiet: print nothing while downloading and loading. The logger "snug" gets the engine's log either way.
    """
    has_images = task == ImageTextToTextPipeline.task
    tasks = (
        TextGenerationPipeline.task,
        Text2TextGenerationPipeline.task,
        ImageTextToTextPipeline.task,
        *POOLING_TASKS,
    )
    if task is not None and task not in tasks:
        raise BadInputError(
            f"the task {task!r} is not supported. Give one of: {', '.join(map(repr, tasks))}."
        )
    rest: dict[str, Any] = dict(arguments)
    is_shared, is_quiet = bool(rest.pop("shared", False)), rest.pop("quiet", False)
    if has_images and rest.get("max_image_tokens") is None:
        rest["max_image_tokens"] = UNSCALED_TOKENS
    options, variables = take_engine_settings(model, rest)
    # A misspelt name is better found before a long download.
    if task in POOLING_TASKS:
        check_arguments(rest)
        options = ["--runner", "pooling", *options]
    else:
        Call(overlaid({}, rest), has_encoder=False)
    engine = Engine(options, variables, is_shared, shows_progress=not is_quiet)
    if has_images:
        return ImageTextToTextPipeline(engine, rest, is_shared)
    kind = _kind_of(engine.first_status)
    if task not in (None, kind.task) and POOLING_TASKS.get(task) is not kind:
        engine.close()
        raise BadInputError(f"{model} is a model for {kind.task!r}, not {task!r}. Give that task instead.")
    return kind(engine, rest, is_shared)


def _kind_of(
    status: Mapping[str, Any],
) -> type[Pipeline | FeatureExtractionPipeline | TextClassificationPipeline]:
    if pooling := status["pooling"]:
        return TextClassificationPipeline if pooling["labels"] else FeatureExtractionPipeline
    return Text2TextGenerationPipeline if status["has_encoder"] else TextGenerationPipeline
