"""The models and texts that bench/interfaces.py runs on. Each model is written when it is first needed."""

import contextlib
import functools
import pydoc_data.topics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoConfig

from interface_timing import Client
from make_checkpoint import make_checkpoint
from measure import NO_SPECULATION
from serving import Server, serve

ON_CPU = ("--device", "cpu", *NO_SPECULATION)
ONE_THREAD = ("--threads", 1)
LONG_CONTEXT = 262_144  # The server's limits on a request grow with its context.
# So small that whatever surrounds the forward pass shows.
SMALL_SHAPE = {
    "hidden_size": 256,
    "intermediate_size": 688,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "vocab_size": 8000,
    "max_position_embeddings": 4096,
}


def prose(length: int) -> str:
    """Python's own manual, repeated if it is too short."""
    manual = " ".join(pydoc_data.topics.topics.values())
    return (manual * (length // len(manual) + 1))[:length]


def shape(name: str) -> Any:
    return AutoConfig.from_pretrained(Path(__file__).with_name("shapes") / f"{name}.json")


def tokenizer_of(model: Path) -> Any:
    return Tokenizer.from_file(str(model / "tokenizer.json"))


@dataclass
class Fixtures:
    snug: Path
    folder: Path

    def model(self, name: str, config: Any) -> Path:
        make_checkpoint(config, self.folder / name, tokenizer=True)
        return self.folder / name

    @functools.cached_property
    def small(self) -> Path:
        """7M parameters. Its template adds nothing, so a chat and a plain prompt have the same tokens."""
        model = self.model("small", AutoConfig.for_model("llama", **SMALL_SHAPE))
        (model / "chat_template.jinja").write_text(
            "{{ bos_token }}{% for m in messages %}{{ m.content }}{% endfor %}"
        )
        return model

    @functools.cached_property
    def large(self) -> Path:
        """Qwen3-0.6B's shape: 1.2 GB, and a vocabulary of 151,936."""
        return self.model("large", shape("qwen3-0.6b"))

    @functools.cached_property
    def wide(self) -> Path:
        """A vocabulary of Llama 3's size and a long context, on next to no model."""
        sizes = {"hidden_size": 64, "num_hidden_layers": 1, "vocab_size": 128_256}
        sizes["max_position_embeddings"] = LONG_CONTEXT
        return self.model("wide", AutoConfig.for_model("llama", **SMALL_SHAPE | sizes))

    @contextlib.contextmanager
    def server(self, model: Path, *options: object) -> Iterator[tuple[Server, Client]]:
        with serve([self.snug, "serve", model, "--host", "127.0.0.1", *ON_CPU, *options]) as server:
            yield server, Client(server)
