"""Turns the arguments of snug.pipeline() into the options and variables of `snug serve`."""

import os
from pathlib import Path
from typing import Any

from snug._errors import BadInputError
from snug._program import as_flags

_OWN = (
    *("ram", "vram", "context", "concurrency", "threads", "prefill_chunk", "tp"),
    *("overflow", "kv_dtype", "quantize", "speculate", "draft", "lora", "max_image_tokens"),
)
# snug runs no code from a checkpoint, and the plan decides where weights lie.
_WITHOUT_EFFECT = (
    *("trust_remote_code", "use_fast", "framework", "low_cpu_mem_usage", "use_safetensors"),
    *("attn_implementation", "offload_folder", "offload_state_dict"),
)


def model_name(model: object, revision: str | None = None) -> str:
    if not isinstance(model, str | os.PathLike):
        raise BadInputError(
            f"`model` must be a Hub id or a path, not {type(model).__name__}. snug loads the checkpoint "
            'itself: pass what you gave to from_pretrained(), as in model="openai-community/gpt2".'
        )
    name = os.path.expanduser(model)  # noqa: PTH111 - A Path would drop the "./" that marks a folder.
    if os.path.exists(name):  # noqa: PTH110 - A Path would take "" for this folder.
        return str(Path(name).absolute())  # The engine may be started again from elsewhere.
    return f"{name}@{revision}" if revision else name


def _take_device(arguments: dict[str, Any], variables: dict[str, str]) -> str:
    device, device_map = arguments.pop("device", None), arguments.pop("device_map", None)
    if isinstance(device_map, dict):
        # A map of layers is a way to fit, which the plan does by itself.
        device_map = device_map.get("", "auto")
    name = str(next((one for one in (device, device_map) if one is not None), "auto"))
    if name in ("auto", "balanced", "balanced_low_0", "sequential"):
        return "auto"
    if name in ("cpu", "-1"):
        return "cpu"
    number = name.removeprefix("cuda:")
    if number.isdecimal():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is not None and int(number) >= len(visible.split(",")):
            raise BadInputError(f"`device` is {name}, but CUDA_VISIBLE_DEVICES is {visible!r}.")
        variables["CUDA_VISIBLE_DEVICES"] = number if visible is None else visible.split(",")[int(number)]
    elif name not in ("cuda", "gpu"):
        raise BadInputError(
            f"`device`: {name!r} is not valid. Give 'auto', 'cpu', 'cuda', or a GPU's number."
        )
    return "gpu"


def take_engine_settings(model: object, arguments: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    """Removes from `arguments` all that is about loading, and leaves what is about generating."""
    arguments.update(arguments.pop("model_kwargs", None) or {})
    for name in _WITHOUT_EFFECT:
        arguments.pop(name, None)
    variables: dict[str, str] = {}
    options = {name: arguments.pop(name, None) for name in _OWN}
    options["device"] = _take_device(arguments, variables)

    dtypes = [arguments.pop(name, None) for name in ("dtype", "torch_dtype")]
    options["dtype"] = next((str(dtype).removeprefix("torch.") for dtype in dtypes if dtype), None)
    for name, narrowing in (("load_in_8bit", "int8"), ("load_in_4bit", "int4")):
        if arguments.pop(name, False):
            options["quantize"] = options["quantize"] or narrowing
    if draft := arguments.pop("assistant_model", None) or options["draft"]:
        options["draft"] = model_name(draft)
    if options["lora"]:
        options["lora"] = model_name(options["lora"])

    token = arguments.pop("token", None)
    if isinstance(token, str):
        variables |= {"HF_TOKEN": token, "HF_PROFILE": "", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"}
    elif token is False:
        variables["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
    if cache := arguments.pop("cache_dir", None):
        variables["HF_HUB_CACHE"] = str(Path(cache).expanduser().absolute())
    if arguments.pop("local_files_only", False):
        variables["HF_HUB_OFFLINE"] = "1"
    return [*as_flags(options), "--", model_name(model, arguments.pop("revision", None))], variables
