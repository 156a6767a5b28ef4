#!/usr/bin/env python3
"""Embeds and reranks a thousand mixed passages with snug and sentence-transformers, and prints Markdown.

Both get the same threads, on the processor. Exit status 1 means that snug was slower, or gave other answers.
"""

import argparse
import os
import pydoc_data.topics
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

_REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(_REPOSITORY / "python"))

import snug  # noqa: E402

_QUERY = "How is an exception raised inside a generator handled?"
_MOST_DIFFERENCE = 1e-4


def _passages(count: int) -> list[str]:
    """From Python's own manual: from three words to some hundreds, with sixty in the middle."""
    words = " ".join(pydoc_data.topics.topics.values()).split()
    rng = random.Random(0)
    lengths = [min(max(round(rng.lognormvariate(4, 0.8)), 3), 400) for _ in range(count)]
    starts = [rng.randrange(len(words) - length) for length in lengths]
    return [" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=True)]


def _compare(
    job: str, ours: Callable[[list[Any]], Any], theirs: Callable[[list[Any]], Any], inputs: list[Any]
) -> bool:
    seconds, results = [], []
    for run in (ours, theirs):
        run(inputs[:16])
        start = time.perf_counter()
        results.append(run(inputs))
        seconds.append(time.perf_counter() - start)
    difference = np.abs(results[0] - results[1]).max()
    rates = " | ".join(f"{len(inputs) / one:.0f}" for one in seconds)
    print(f"| {job} | {rates} | {seconds[1] / seconds[0]:.2f} | {difference:.1e} |", flush=True)
    return bool(seconds[0] <= seconds[1] and difference < _MOST_DIFFERENCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--passages", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    os.environ.setdefault("SNUG_BIN", str(_REPOSITORY / "build" / "snug"))
    torch.set_num_threads(options.threads)
    settings = {"device": "cpu", "threads": options.threads, "quiet": True}
    passages = _passages(options.passages)

    print(
        "| job | snug, passages/s | sentence-transformers | ratio | largest difference |\n" + "|---" * 5 + "|"
    )
    with snug.pipeline("feature-extraction", options.embedder, **settings) as embedder:
        theirs = SentenceTransformer(options.embedder, device="cpu")
        embeds = _compare("embed", embedder.encode, theirs.encode, passages)
    with snug.pipeline("text-ranking", options.reranker, **settings) as reranker:
        cross_encoder = CrossEncoder(options.reranker, device="cpu")
        pairs = [(_QUERY, passage) for passage in passages]
        reranks = _compare("rerank", reranker.predict, cross_encoder.predict, pairs)
    return 0 if embeds and reranks else 1


if __name__ == "__main__":
    sys.exit(main())
