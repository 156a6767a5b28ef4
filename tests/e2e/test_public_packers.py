"""Checkpoints packed by AutoGPTQ, AutoRound and ModelOpt, to catch a layout that we misread alike twice."""

import importlib
import importlib.util
import sys
import types
from dataclasses import replace
from unittest import mock

import pytest
import torch

from packing import Packing, dequantised
from quantisers import Quantiser, projections
from reference import Reference
from tiny_models import QUANTISED, prompt, save


@pytest.fixture
def load(monkeypatch):
    """Imports one module, but not the packages above it, which need more libraries and patch transformers."""
    known = set(sys.modules)

    def bare_package(name):
        if name not in sys.modules:
            if (spec := importlib.util.find_spec(name)) is None:
                pytest.skip(f"{name} is not installed; see requirements/packers.txt")
            sys.modules[name] = types.ModuleType(name)
            sys.modules[name].__path__ = spec.submodule_search_locations
        return sys.modules[name]

    def load_module(name):
        parts = name.split(".")
        for depth in range(1, len(parts)):
            bare_package(".".join(parts[:depth]))
        if name.startswith("auto_round"):
            bare_package("auto_round")
            bare_package("auto_round.utils").get_packing_device = lambda _: "cpu"
        return importlib.import_module(name)

    monkeypatch.setitem(sys.modules, "autogptq_cuda_64", None)
    yield load_module
    for name in set(sys.modules) - known:
        if name.startswith(("auto_round", "auto_gptq", "modelopt")):
            del sys.modules[name]


def linear(matrix):
    layer = torch.nn.Linear(*matrix.codes.shape, bias=False)
    layer.weight.data = matrix.weights()
    return layer


def gptq_packer(module):
    def pack(matrix):
        layer = module.QuantLinear(matrix.bits, matrix.group_size, *matrix.codes.shape, False)
        layer.device = "cpu"  # One of them reads this and never sets it.
        layer.pack(linear(matrix), matrix.scales.T.float(), matrix.zeros.T.clone(), matrix.groups.int())
        return layer.state_dict()

    return pack


def check(snug, tmp_path, packing):
    folder = tmp_path / "model"
    save(replace(QUANTISED["gptq"], packing=packing), folder, "f16")
    Reference(dequantised(folder)).check_greedy_and_hot(snug, folder, "quantised", prompt(40), 16)


@pytest.mark.parametrize("bits", [3, 4, 8])
@pytest.mark.parametrize(
    "options", [{"sym": True}, {"group_size": -1}, {"act_order": True}], ids=lambda options: str(*options)
)
def test_auto_gptq(snug, load, tmp_path, bits, options):
    packer = gptq_packer(load("auto_gptq.nn_modules.qlinear.qlinear_cuda"))
    check(snug, tmp_path, Packing(bits=bits, packer=packer, **options))


@pytest.mark.filterwarnings("ignore:To copy construct from a tensor")
@pytest.mark.parametrize("bits", [3, 4, 8])
@pytest.mark.parametrize(("layout", "module"), [("gptq", "qlinear_torch_zp"), ("gptq_v2", "qlinear_torch")])
def test_auto_round_gptq(snug, load, tmp_path, bits, layout, module):
    packer = gptq_packer(load(f"auto_round_extension.torch.{module}"))
    check(snug, tmp_path, Packing(layout, bits, packer=packer))


@pytest.mark.parametrize("group_size", [32, -1])
def test_auto_round_awq(snug, load, tmp_path, group_size):
    kind = load("auto_round.export.export_to_awq.utils").WQLinear_GEMM

    def pack(matrix):
        scales, zeros = matrix.scales.float(), matrix.zeros
        return kind.from_linear(linear(matrix), 4, matrix.group_size, scales=scales, zeros=zeros).state_dict()

    check(snug, tmp_path, Packing("awq", group_size=group_size, packer=pack))


@pytest.mark.parametrize("algorithm", ["NVFP4", "FP8"])
def test_modelopt(snug, load, tiny, monkeypatch, tmp_path, algorithm):
    package = "modelopt.torch.quantization"
    # Packing uses none of these, which need more libraries.
    for name in ("modelopt.torch.utils", "modelopt.torch.utils.network", f"{package}.config"):
        monkeypatch.setitem(sys.modules, name, mock.MagicMock())
    utils = load(f"{package}.utils.core_utils")
    vars(sys.modules[f"{package}.utils"]).update({k: v for k, v in vars(utils).items() if k[0] != "_"})
    load(f"{package}.backends.utils")

    def to_nvfp4(weight):
        codes, scales, factor = load(f"{package}.qtensor.nvfp4_tensor").NVFP4QTensor.quantize(weight, 16)
        plain = codes.dequantize(torch.float32, scale=scales, double_scale=factor, block_sizes={-1: 16})
        return {"weight": codes._quantized_data, "weight_scale": scales, "weight_scale_2": factor}, plain

    def to_fp8(weight):
        codes, scale = load(f"{package}.qtensor.fp8_tensor").FP8QTensor.quantize(weight.float())
        return {"weight": codes._quantized_data, "weight_scale": scale}, codes.dequantize(scale=scale)

    settings = {"quant_method": "modelopt", "quant_algo": algorithm}
    quantiser = Quantiser(settings, projections(to_nvfp4 if algorithm == "NVFP4" else to_fp8))
    packed, plain = quantiser.apply(tiny("llama-gqa", "f16"), tmp_path)
    Reference(plain).check(snug.generate(packed, prompt(40), 8), "f16")
