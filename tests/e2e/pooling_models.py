"""Tiny embedders and classifiers with random weights, as transformers and sentence-transformers save them."""

import json
import string

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.cross_encoder.modules import LogitScore
from sentence_transformers.sentence_transformer.modules import LayerNorm, Pooling

from synthetic_tokenizer import write_tokenizer

VOCABULARY_SIZE = 320
TEXTS = [
    "Hello, World!",
    "a",
    "Café déjà-vu\x0b: 你好 ΟΔΥΣΣΕΎΣ\u200b it's <pad> [SEP] " + "x" * 101,
    "The quick brown fox jumps over the lazy dog. " * 6,
    "  spaces\tand\nlines  ",
]
SIZES = {
    "vocab_size": VOCABULARY_SIZE,
    "hidden_size": 48,
    "num_attention_heads": 2,
    "num_hidden_layers": 3,
    "intermediate_size": 80,
    "max_position_embeddings": 150,
}
DECODER = {"num_key_value_heads": 1, "head_dim": 16}
NO_IDS = dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"))
CONFIGS = {
    "bert": {},
    "roberta": {"pad_token_id": 1, "type_vocab_size": 1},
    "xlm-roberta": {"pad_token_id": 1},
    "distilbert": {"hidden_dim": 80},
    "mpnet": {},
    "modernbert": {"local_attention": 20, "pad_token_id": 1, **NO_IDS},
    "qwen3": DECODER,
    "gemma3_text": {**DECODER, "sliding_window": 12, "sliding_window_pattern": 2},
    "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
    "lfm2": {"num_key_value_heads": 1, "layer_types": ["conv", "full_attention", "conv"]},
}
RANKING_TEMPLATE = (
    "{% for m in messages %}{{ 'Doc' if m.role == 'document' else m.role }}: "
    "{{ m.content }}\n{% endfor %}Well?"
)


def _write_tokenizer(folder, model_type):
    if model_type not in ("bert", "distilbert", "mpnet", "roberta", "xlm-roberta", "modernbert"):
        write_tokenizer(folder, VOCABULARY_SIZE)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.pad_token = "<|reserved_0|>"
    else:
        letters = [*string.ascii_lowercase, *"οδυσε你", "the", "qu", "ick", "ll"]
        words = ["[PAD]", "<pad>", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *",.!:-'", *letters]
        vocabulary = {word: rank for rank, word in enumerate([*words, *(f"##{one}" for one in letters)])}
        if model_type in ("bert", "distilbert"):
            kind = transformers.BertTokenizer if model_type == "bert" else transformers.DistilBertTokenizer
            tokenizer = kind(vocabulary)
        else:  # It has RoBERTa's special tokens.
            tokenizer = transformers.MPNetTokenizer(vocabulary)
    # RoBERTa's positions start at 2.
    tokenizer.model_max_length = SIZES["max_position_embeddings"] - 2
    tokenizer.save_pretrained(folder)
    return tokenizer


def _randomise(model):
    for name, tensor in model.named_parameters():
        is_scale = tensor.dim() == 1 and "norm" in name.lower() and name.endswith("weight")
        tensor.data = torch.randn_like(tensor) * 0.2 + (1 if is_scale else 0)
    return model


def save_transformer(folder, model_type, kind=transformers.AutoModel, dtype=torch.float32, **settings):
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = _write_tokenizer(folder, model_type)
    given = {**SIZES, "pad_token_id": tokenizer.pad_token_id, **CONFIGS[model_type], **settings}
    model = kind.from_config(transformers.AutoConfig.for_model(model_type, **given))
    _randomise(model).to(dtype).save_pretrained(folder)
    return folder


def save_classifier(folder, model_type, labels=1, **settings):
    names = {number: f"kind {number}" for number in range(labels)}
    kind = transformers.AutoModelForSequenceClassification
    return save_transformer(folder, model_type, kind, id2label=names, **settings)


def save_embedder(folder, model_type, modes="mean", has_layers=False, prompts=None, **settings):
    """With `has_layers`, every kind of module follows the pooling, and the prompt is left out of that."""
    transformer = Transformer(str(save_transformer(folder.with_suffix(".base"), model_type, **settings)))
    pooling = Pooling(SIZES["hidden_size"], modes, include_prompt=not has_layers)
    modules = [transformer, pooling]
    if has_layers:
        first = Dense(pooling.get_embedding_dimension(), 40)
        second = Dense(40, 21, bias=False, activation_function=torch.nn.GELU())
        modules += map(_randomise, [first, second, LayerNorm(21)])
    model = SentenceTransformer(
        modules=[*modules, Normalize()],
        prompts=prompts,
        default_prompt_name=prompts and "query",
        device="cpu",
    )
    model.save(str(folder), create_model_card=False)
    return folder


def save_in_old_layout(folder, model_type, **flags):
    save_transformer(folder, model_type)
    steps = [("", "Transformer"), ("1_Pooling", "Pooling")]
    modules = [
        {"idx": rank, "name": str(rank), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for rank, (path, kind) in enumerate(steps)
    ]
    (folder / "1_Pooling").mkdir()
    for name, content in {
        "modules.json": modules,
        "sentence_bert_config.json": {"max_seq_length": 40, "do_lower_case": True},
        "1_Pooling/config.json": {"word_embedding_dimension": SIZES["hidden_size"], **flags},
    }.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def save_generating_reranker(folder):
    """It scores by two tokens' logits, as Qwen3-Reranker does."""
    base = save_transformer(folder.with_suffix(".base"), "qwen3", transformers.AutoModelForCausalLM)
    (base / "chat_template.jinja").write_text(RANKING_TEMPLATE)
    modules = [Transformer(str(base), transformer_task="text-generation"), LogitScore(7, 9)]
    model = CrossEncoder(
        modules=modules, prompts={"query": "Judge."}, default_prompt_name="query", device="cpu"
    )
    model.save(str(folder), create_model_card=False)
    return folder
