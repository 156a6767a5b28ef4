"""Logs as each engine would print them, for made-up runs, and the forms that logs reach people in."""

import csv
import gzip
import io
import json
import math
import textwrap
from dataclasses import dataclass

MIB, GIB = 2**20, 2**30


@dataclass(frozen=True)
class Shape:
    name: str
    billions: float
    width: int
    mlp_width: int
    heads: int
    kv_bytes: int  # For each token.

    @property
    def bytes(self):
        return self.billions * 2e9


SHAPES = [
    Shape("meta-llama/Llama-2-7b-hf", 6.738, 4096, 11008, 32, 524288),
    Shape("meta-llama/Llama-2-13b-hf", 13.016, 5120, 13824, 40, 819200),
    Shape("meta-llama/Llama-3.1-8B-Instruct", 8.030, 4096, 14336, 32, 131072),
    Shape("meta-llama/Llama-3.3-70B-Instruct", 70.554, 8192, 28672, 64, 327680),
    Shape("Qwen/Qwen2.5-7B-Instruct", 7.616, 3584, 18944, 28, 57344),
    Shape("Qwen/Qwen3-14B", 14.768, 5120, 17408, 40, 163840),
    Shape("codellama/CodeLlama-34b-hf", 33.744, 8192, 22016, 64, 196608),
]
GPUS = {"T4": 14.58, "A10G": 22.19, "RTX-4090": 23.64, "A100-40GB": 39.39, "L40S": 44.42, "H100-80GB": 79.19}


def size(count):
    return f"{count / GIB:.2f} GiB" if count >= GIB else f"{count / MIB:.2f} MiB"


def segment(count):
    return math.ceil(count / (2 * MIB)) * 2 * MIB


def torch_oom(asked, total, *, gpu=0, free=9 * MIB, unused=30 * MIB, others=(), is_old=False):
    """`others` holds pairs of a process id and its bytes."""
    own = total - free - sum(held for _, held in others)
    tensors = own - unused - 400 * MIB
    start = f"torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate {size(segment(asked))}"
    if is_old:
        return (
            f"{start} (GPU {gpu}; {size(total)} total capacity; {size(tensors)} already allocated; "
            f"{size(free)} free; {size(tensors + unused)} reserved in total by PyTorch)\n"
        )
    listed = "".join(f"Process {pid} has {size(held)} memory in use. " for pid, held in others)
    return (
        f"{start}. GPU {gpu} has a total capacity of {size(total)} of which {size(free)} is free. {listed}"
        f"Including non-PyTorch memory, this process has {size(own)} memory in use. Of the allocated memory "
        f"{size(tensors)} is allocated by PyTorch, and {size(unused)} is reserved by PyTorch but "
        "unallocated.\n"
    )


def traceback(package, *functions):
    frames = (f'  File "/env/site-packages/{package}/core.py", line 7, in {name}\n' for name in functions)
    return "Traceback (most recent call last):\n" + "".join(frames)


def vllm_start(name, *, tp=1, dtype="bfloat16", context=4096, fraction=0.9):
    return (
        f"INFO 03-01 10:00:00 [utils.py:1] non-default args: {{'gpu_memory_utilization': {fraction}}}\n"
        f"INFO 03-01 10:00:01 [core.py:2] Initializing a V1 LLM engine (v0.10.0) with config: "
        f"model='{name}', dtype=torch.{dtype}, max_seq_len={context}, tensor_parallel_size={tp}, "
        "quantization=None, kv_cache_dtype=auto\n"
    )


def vllm_loaded(count):
    return f"INFO 03-01 10:00:30 [runner.py:3] Model loading took {count / GIB:.4f} GiB and 20.1 seconds\n"


def tgi_start(name, shards=1):
    return (
        f'2025-03-01T10:00:00.000000Z  INFO text_generation_launcher: Args {{\n    model_id: "{name}",\n'
        f"    num_shard: Some(\n        {shards},\n    ),\n    quantize: None,\n    dtype: None,\n}}\n"
    )


def draw_crash(random):
    """A cause, hints and a log; or None if the misconfiguration that was drawn would run."""
    model = random.choice(SHAPES)
    gpu = random.choice(list(GPUS))
    total = GPUS[gpu] * GIB
    matrix = model.width * model.mlp_width
    fits = model.bytes < 0.72 * total
    is_old = random.random() < 0.3
    engine = random.choice(["vllm", "tgi", "transformers"])

    def while_loading(element_bytes=2, **options):
        if engine == "transformers":
            start = traceback("transformers", "from_pretrained", "_load_pretrained_model")
        elif engine == "tgi":
            start = tgi_start(model.name) + traceback("text_generation_server", "get_model")
        else:
            dtype = "float32" if element_bytes == 4 else "bfloat16"
            start = vllm_start(model.name, dtype=dtype) + traceback("vllm", "load_model", "create_weights")
        fused = 1 if engine == "transformers" else 2
        return start + torch_oom(fused * matrix * element_bytes, total, **{"is_old": is_old} | options)

    def in_vllm(*lines, **settings):
        return vllm_start(model.name, **settings) + vllm_loaded(model.bytes) + "".join(lines)

    def generating(asked, **options):
        frames = traceback("transformers", "generate", "forward")
        return frames + torch_oom(asked, total, is_old=is_old, **options)

    left = 0.9 * total - model.bytes - 1.3 * GIB
    low = round((model.bytes + 0.3 * GIB) / total, 2)
    needed = 131072 * model.kv_bytes
    odd = next(count for count in (3, 5, 6) if model.heads % count)
    cause, count, is_real, log = random.choice([
        ("weights_too_big", 1, model.bytes > total, while_loading()),
        ("single_gpu_used", 8, total < model.bytes < 6 * total, while_loading()),
        ("fp32_default_dtype", 1, fits and 2 * model.bytes > total and engine != "tgi", while_loading(4)),
        ("other_process_holds_gpu", 1, fits, while_loading(others=[(90210, total - 0.45 * model.bytes)])),
        ("multiple_model_copies", 1, fits and 4 * model.bytes > total and engine == "transformers",
         while_loading(is_old=False, others=[(pid, total / 4.2) for pid in (71, 72, 74)])),
        ("memory_fraction_too_low", 1, fits, in_vllm(
            f"Available KV cache memory: {(low * total - model.bytes) / GIB - 1.3:.2f} GiB\n",
            "ValueError: No available memory for the cache blocks.\n", fraction=low)),
        ("kv_cache_too_small", 1, fits and needed > left, in_vllm(
            "ValueError: To serve at least one request with the model's max seq len (131072), "
            f"({needed / GIB:.2f} GiB KV cache is needed, which is larger than the available KV cache "
            f"memory ({left / GIB:.2f} GiB).\n",
            context=131072)),
        ("memory_fraction_too_high", 1, fits, vllm_start(model.name, fraction=1.0) + (
            f"ValueError: Free memory on device ({GPUS[gpu] - 0.5:.2f}/{GPUS[gpu]} GiB) on startup "
            f"is less than desired GPU memory utilization (1.0, {GPUS[gpu]} GiB).\n")),
        ("cuda_graph_capture", 1, fits, in_vllm(
            traceback("vllm", "capture_model", "_dummy_run", "forward"), torch_oom(20 * MIB, total),
            fraction=0.98)),
        ("batch_too_large", 1, fits and 131072 * 6 * model.mlp_width > left, in_vllm(
            traceback("vllm", "profile_run", "forward"), torch_oom(131072 * 4 * model.mlp_width, total),
            context=131072)),
        ("activation_too_large", 1, fits, generating(model.heads * 30000**2 * 2, free=0.2 * total)),
        ("fragmentation", 1, fits, generating(0.03 * total, unused=0.2 * total)),
        ("tp_not_dividing_heads", odd, True, vllm_start(model.name, tp=odd) + (
            f"ValueError: Total number of attention heads ({model.heads}) must be divisible by tensor "
            f"parallel size ({odd}).\n")),
    ])  # fmt: skip
    return (cause, ["--model", model.name, "--gpu", f"{gpu}x{count}"], log) if is_real else None


def _each(form):
    return lambda log: "".join(form.replace("LINE", line) + "\n" for line in log.splitlines())


def _cloudwatch_csv(log):
    out = io.StringIO()
    rows = ([1740823200000 + number, line] for number, line in enumerate(log.splitlines()))
    csv.writer(out).writerows([["timestamp", "message"], *rows])
    return out.getvalue()


def _cloudwatch_json(log, indent):
    events = [
        {"timestamp": 1740823200000, "message": line, "ingestionTime": 1740823200400}
        for line in log.splitlines()
    ]
    return json.dumps({"events": events}, indent=indent)


def _cut(log, width):
    return "".join(
        line[at : at + width] + "\n" for line in log.splitlines() for at in range(0, len(line), width)
    )


def _fill(log):
    return "\n".join(textwrap.fill(line, 72) for line in log.splitlines())


FORMS = {
    "cloudwatch csv": _cloudwatch_csv,
    "cloudwatch json": lambda log: _cloudwatch_json(log, 2),
    "cloudwatch json on one line": lambda log: _cloudwatch_json(log, None),
    "docker json": lambda log: "".join(
        json.dumps({"log": line + "\n", "stream": "stderr", "time": "2025-03-01T10:00:00Z"}) + "\n"
        for line in log.splitlines()
    ),
    "in a json string": lambda log: json.dumps({"level": "ERROR", "fields": {"message": log}}),
    "colour": lambda log: _each("\x1b[2mLINE\x1b[0m")(log).replace("out of", "\x1b[1;31mout\x1b[0m of"),
    "syslog colour": _each("#033[2m2025-03-01T10:00:00.123456Z#033[0m #033[31mERROR#033[0m LINE"),
    "compose": _each("llm-1  | LINE"),
    "kubernetes": _each("2025-03-01T10:00:00.123456789Z stderr F LINE"),
    "journald": _each("Mar 01 10:00:00 box python3[4242]: LINE"),
    "rank": _each("[rank0]: LINE"),
    "terminal": lambda log: _cut(log, 80),
    "narrow terminal": lambda log: _cut(log, 53),
    "forum": _fill,
    "markdown": lambda log: _each("> LINE")("```\n" + _fill(log) + "\n```"),
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "capitals": str.upper,
    "powershell": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16, high byte first": lambda log: f"\ufeff{log}".encode("utf-16-be"),
    "gzip": lambda log: gzip.compress(log.encode()),
    "gzip in two members": lambda log: gzip.compress(log[:99].encode()) + gzip.compress(log[99:].encode()),
}
