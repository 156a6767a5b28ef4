"""Embedders, classifiers and rerankers, in the image of transformers and sentence-transformers."""

from __future__ import annotations

import array
import base64
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from snug._engine import Engine
from snug._errors import BadInputError
from snug._loaded import LoadedModel

# Well inside what the engine takes in one request.
_MOST_BYTES = 512 * 1024
_MOST_TEXTS = 1024
# These cannot change an answer here.
_WITHOUT_EFFECT = ("batch_size", "num_workers", "padding", "show_progress_bar", "device", "tokenizer")
_CALL_ARGUMENTS = (
    "truncation",
    "max_length",
    "top_k",
    "function_to_apply",
    "return_tensors",
    "tokenize_kwargs",
)


def check_arguments(arguments: Mapping[str, Any], known: Sequence[str] = _CALL_ARGUMENTS) -> None:
    for name, value in arguments.items():
        if value is not None and name not in (*known, *_WITHOUT_EFFECT):
            raise BadInputError(f"`{name}` is not supported here. Leave it out.")


def _batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    batch: list[Any] = []
    size = 0
    for item in items:
        own = len(json.dumps(item, default=str))
        if batch and (size + own > _MOST_BYTES or len(batch) == _MOST_TEXTS):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += own
    if batch:
        yield batch


def _floats(text: str) -> list[float]:
    return array.array("f", base64.b64decode(text)).tolist()


def _as_array(values: Any, wants_numpy: bool | None, wants_tensor: bool) -> Any:
    """With neither wish, a numpy array if that package is there."""
    if wants_tensor:
        import torch

        return torch.tensor(values)
    if wants_numpy is False:
        return values
    try:
        import numpy
    except ImportError:
        if wants_numpy:
            raise
        return values
    return numpy.array(values, dtype=numpy.float32)


class PoolingPipeline(LoadedModel):
    def __init__(self, engine: Engine, arguments: Mapping[str, Any], is_shared: bool) -> None:
        super().__init__(engine, is_shared)
        check_arguments(arguments)
        self._defaults = dict(arguments)
        self._pooling: dict[str, Any] = engine.first_status["pooling"]

    def _settings(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        given = {**self._defaults, **arguments}
        given |= given.pop("tokenize_kwargs", None) or {}
        check_arguments(given)
        return given

    @staticmethod
    def _as_transformers_reads(given: Mapping[str, Any]) -> dict[str, Any]:
        """With no prompt, and cut only when asked."""
        cuts = given.get("truncation") not in (None, False, "do_not_truncate")
        return {
            "prompt": "",
            "truncate": cuts,
            "truncate_prompt_tokens": given.get("max_length") if cuts else None,
        }

    def _each(self, route: str, items: Iterable[Any], fields: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        done = 0
        for batch in _batches(items):
            if route == "/score":
                texts = {"text_1": [pair[0] for pair in batch], "text_2": [pair[1] for pair in batch]}
            else:
                texts = {"input": batch}
            try:
                body = json.dumps({**fields, **texts}, ensure_ascii=False).encode(errors="replace")
                yield from self._engine.post(route, body, self._is_shared)["data"]
            except TypeError as error:
                raise BadInputError(f"an input must be text: {error}") from None
            except BadInputError as error:
                if done == 0:
                    raise
                raise BadInputError(f"counting from item {done}: {error}") from None
            done += len(batch)


class FeatureExtractionPipeline(PoolingPipeline):
    task = "feature-extraction"

    def __call__(self, inputs: str | Iterable[str], **arguments: Any) -> Any:
        """A text gives [[a vector for each token]], as in transformers. For one vector, use encode()."""
        given = self._settings(arguments)
        fields = self._as_transformers_reads(given)
        fields |= {"output_value": "token_embeddings", "encoding_format": "base64"}
        results = (
            _as_array([[_floats(row) for row in one["embedding"]]], False, bool(given.get("return_tensors")))
            for one in self._each("/v1/embeddings", [inputs] if isinstance(inputs, str) else inputs, fields)
        )
        if isinstance(inputs, str):
            return next(results)
        return list(results) if isinstance(inputs, list | tuple) else results

    def encode(
        self,
        sentences: str | Iterable[str],
        prompt_name: str | None = None,
        prompt: str | None = None,
        *,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        convert_to_numpy: bool | None = None,
        convert_to_tensor: bool = False,
        **arguments: Any,
    ) -> Any:
        """A vector for each text, as SentenceTransformer.encode() gives. Lists, if numpy is not installed."""
        check_arguments(arguments, ())
        fields = {
            "prompt": prompt,
            "prompt_name": prompt_name,
            "normalize": normalize_embeddings,
            "dimensions": truncate_dim and min(truncate_dim, self._pooling["width"]),
            "encoding_format": "base64",
        }
        texts = [sentences] if isinstance(sentences, str) else sentences
        vectors = [_floats(one["embedding"]) for one in self._each("/v1/embeddings", texts, fields)]
        return _as_array(
            vectors[0] if isinstance(sentences, str) else vectors, convert_to_numpy, convert_to_tensor
        )

    def encode_query(self, sentences: str | Iterable[str], **arguments: Any) -> Any:
        """encode(), with the model's prompt for queries."""
        return self.encode(sentences, **{"prompt_name": "query", **arguments})

    def encode_document(self, sentences: str | Iterable[str], **arguments: Any) -> Any:
        """encode(), with the model's prompt for documents."""
        names = [name for name in ("document", "passage", "corpus") if self._pooling["prompts"].get(name)]
        return self.encode(sentences, **{"prompt_name": names[0] if names else "document", **arguments})


def _squashed(logits: list[float], function: str) -> list[float]:
    if function == "sigmoid":
        return [(1 + math.tanh(logit / 2)) / 2 for logit in logits]
    if function == "none":
        return logits
    powers = [math.exp(logit - max(logits)) for logit in logits]
    return [power / sum(powers) for power in powers]


class TextClassificationPipeline(PoolingPipeline):
    task = "text-classification"

    def __call__(self, inputs: Any, **arguments: Any) -> Any:
        """As in transformers: [{"label": ..., "score": ...}]. A pair is {"text": ..., "text_pair": ...}."""
        given = self._settings(arguments)
        function = given.get("function_to_apply") and str(given["function_to_apply"]).lower()
        if function not in (None, "sigmoid", "softmax", "none"):
            raise BadInputError("`function_to_apply` must be 'sigmoid', 'softmax' or 'none'.")

        def labelled(one: Mapping[str, Any]) -> Any:
            scores = _squashed(one["probs"], function) if function else one["probs"]
            pairs = sorted(zip(self._pooling["labels"], scores, strict=True), key=lambda pair: -pair[1])
            ranked = [{"label": label, "score": score} for label, score in pairs]
            return ranked[: given["top_k"]] if "top_k" in given else ranked[0]

        is_one = isinstance(inputs, str | Mapping)
        fields = self._as_transformers_reads(given) | {"use_activation": not function}
        results = map(labelled, self._each("/classify", [inputs] if is_one else inputs, fields))
        if is_one:
            return [next(results)] if isinstance(inputs, str) and "top_k" not in arguments else next(results)
        return list(results) if isinstance(inputs, list | tuple) else results

    def predict(
        self,
        sentences: Sequence[str] | Iterable[Sequence[str]],
        prompt_name: str | None = None,
        prompt: str | None = None,
        *,
        convert_to_numpy: bool | None = None,
        convert_to_tensor: bool = False,
        **arguments: Any,
    ) -> Any:
        """A score for each (query, document), as CrossEncoder.predict() gives for a model with one label."""
        check_arguments(arguments, ())
        given = list(sentences)
        is_one = bool(given) and isinstance(given[0], str)
        pairs: list[Any] = [given] if is_one else given
        if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
            raise BadInputError("each input must be a pair of texts: (query, document).")
        scores = [
            one["score"]
            for one in self._each("/score", pairs, {"prompt": prompt, "prompt_name": prompt_name})
        ]
        return _as_array(scores[0] if is_one else scores, convert_to_numpy, convert_to_tensor)

    def rank(
        self,
        query: str,
        documents: Sequence[str],
        top_k: int | None = None,
        return_documents: bool = False,
        **arguments: Any,
    ) -> list[dict[Literal["corpus_id", "score", "text"], Any]]:
        """The documents' places and scores, best first, as CrossEncoder.rank() gives."""
        scores = self.predict(
            [(query, text) for text in documents], **{**arguments, "convert_to_numpy": False}
        )
        ranking: list[dict[Literal["corpus_id", "score", "text"], Any]] = []
        for index in sorted(range(len(scores)), key=lambda index: -scores[index])[:top_k]:
            ranking.append({"corpus_id": index, "score": scores[index]})
            if return_documents:
                ranking[-1]["text"] = documents[index]
        return ranking


POOLING_TASKS: dict[str | None, type[PoolingPipeline]] = {
    "feature-extraction": FeatureExtractionPipeline,
    "text-classification": TextClassificationPipeline,
    "sentiment-analysis": TextClassificationPipeline,
    "text-ranking": TextClassificationPipeline,
}
