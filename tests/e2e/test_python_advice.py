"""snug.plan() and snug.explain(), and what they print and draw."""

import io
import re

import pytest

import snug as package

MODEL = "meta-llama/Llama-2-13b-hf"
OUT_OF_MEMORY = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 14.00 GiB of which "
    "1.00 GiB is free. Including non-PyTorch memory, this process has 13.00 GiB memory in use. Of the "
    "allocated memory 8.00 GiB is allocated by PyTorch, and 4.00 GiB is reserved by PyTorch but unallocated."
)


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))


def widths(html):
    return [float(width) for width in re.findall(r'"width:([\d.]+)%', html)]


def test_a_plan_prints_as_the_command_does_and_draws_to_scale(snug):
    plan = package.plan(MODEL, engine="vllm", gpu="L4", enforce_eager=True, gpu_memory_utilization=0.8)
    options = ("--engine", "vllm", "--gpu", "L4", "--enforce-eager", "--gpu-memory-utilization", 0.8)
    assert f"{plan}\n" == f"{plan!r}\n" == snug("plan", MODEL, *options).stdout
    assert (plan.verdict, plan.fits) == ("does_not_fit", False)
    assert snug.json("plan", MODEL, *plan.fixes[0].plan_args)["verdict"] == "fits"
    gpu = plan.devices[0]
    used_bytes = gpu.weights_bytes + gpu.kv_cache_bytes + gpu.activation_bytes + gpu.overhead_bytes
    assert widths(plan._repr_html_())[0] == pytest.approx(100 * gpu.weights_bytes / used_bytes, abs=0.01)


def test_sizes_may_be_numbers_and_lists():
    plan = package.plan(MODEL, gpu="T4x2", ram=30 << 30, vram=[4 << 30, "6GiB"])
    assert plan.fits
    assert 0 < plan.devices[0].weights_bytes < 4 << 30 < plan.devices[1].weights_bytes < 6 << 30
    assert plan.devices[2].capacity_bytes == 30 << 30


def test_an_exception_a_text_and_a_file_are_explained_alike(snug, tmp_path):
    (path := tmp_path / "crash.log").write_text(OUT_OF_MEMORY)
    try:
        raise RuntimeError(OUT_OF_MEMORY)
    except RuntimeError as error:
        from_exceptions = [package.explain(error), package.explain()]
    logs = [OUT_OF_MEMORY, OUT_OF_MEMORY.encode("utf-16"), path, str(path), io.StringIO(OUT_OF_MEMORY)]
    assert {one.cause for one in [*from_exceptions, *map(package.explain, logs)]} == {"fragmentation"}
    assert f"{package.explain(path)}\n" == snug("explain", path).stdout


def test_an_explanation_draws_the_gpu_and_keeps_the_log_as_text():
    html = package.explain(f"<b onclick=x> {OUT_OF_MEMORY}")._repr_html_()
    assert widths(html) == pytest.approx([100 * gib / 15 for gib in (8, 4, 1, 2)], abs=0.01)
    assert "&lt;b onclick=x&gt;" in html
    assert "<b onclick" not in html


def test_errors_carry_the_programs_message():
    with pytest.raises(package.BadInputError, match="H1000"):
        package.plan(MODEL, gpu="H1000")
    with pytest.raises(package.BadInputError, match=r"missing\.log: .*No such file"):
        package.explain("missing.log")
    with pytest.raises(package.BadInputError, match="cannot be explained"):
        package.explain(5)
