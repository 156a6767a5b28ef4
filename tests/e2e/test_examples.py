"""The recipes for SageMaker and Inference Endpoints. Their calls go to stand-ins, and from there to snug."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import boto3
import httpx2
import huggingface_hub
import pytest
from botocore.stub import Stubber

from front_door import sagemaker_runtime

REPOSITORY = Path(__file__).resolve().parents[2]
EXAMPLES = REPOSITORY / "examples"
ROLE = "arn:aws:iam::123456789012:role/sagemaker"


def run_example(monkeypatch, path, *arguments):
    monkeypatch.setattr(sys, "argv", [path, *arguments])
    runpy.run_path(str(EXAMPLES / path))


def check_against(shape, value):
    """What botocore's own validation leaves out: enums, upper limits and patterns."""
    if shape.type_name == "structure":
        for name, member in value.items():
            check_against(shape.members[name], member)
    elif shape.type_name == "list":
        for item in value:
            check_against(shape.member, item)
    elif shape.type_name == "integer":
        assert value <= shape.metadata.get("max", value), shape.name
    elif shape.type_name == "string":
        assert value in (shape.enum or [value]), shape.name
        assert re.fullmatch(shape.metadata.get("pattern", ".*"), value), shape.name


@pytest.mark.parametrize(
    ("instance", "model", "more"),
    [
        ("ml.p4d.24xlarge", "deepseek-ai/DeepSeek-R1-Distill-Llama-70B", []),
        ("ml.g5.12xlarge", "s3://bucket/my-model/", ["--env", "SAGEMAKER_MODEL_SERVER_TIMEOUT=900"]),
        ("ml.m5.xlarge", "s3://bucket/model.tar.gz", ["--volume-gb", "100"]),
    ],
)
def test_sagemaker_calls_are_valid(smollm2_server, monkeypatch, capsys, instance, model, more):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    control = boto3.client("sagemaker", region_name="us-east-1", endpoint_url=smollm2_server.url, **keys)
    calls = {}

    def keep(params, model, **_):
        check_against(model.input_shape, params)
        calls[model.name] = params

    control.meta.events.register("before-parameter-build.sagemaker", keep)
    arn = "arn:aws:sagemaker:us-east-1:123456789012:thing/snug"
    times = {"CreationTime": 0, "LastModifiedTime": 0}
    with Stubber(control) as stubs, sagemaker_runtime(smollm2_server) as runtime:
        stubs.add_response("create_model", {"ModelArn": arn})
        stubs.add_response("create_endpoint_config", {"EndpointConfigArn": arn})
        stubs.add_response("create_endpoint", {"EndpointArn": arn})
        stubs.add_response(
            "describe_endpoint",
            {"EndpointName": "snug", "EndpointArn": arn, "EndpointStatus": "InService", **times},
        )
        monkeypatch.setattr(boto3, "client", {"sagemaker": control, "sagemaker-runtime": runtime}.get)
        options = ("--image", "registry/snug:cuda", "--role", ROLE, "--instance", instance, "--model", model)
        run_example(monkeypatch, "sagemaker/deploy.py", *options, *more)
    assert "Paris" in capsys.readouterr().out
    [variant] = calls["CreateEndpointConfig"]["ProductionVariants"]
    assert (
        ("InferenceAmiVersion" in variant)
        == ("VolumeSizeInGB" not in variant)
        == (instance != "ml.m5.xlarge")
    )
    assert model in json.dumps(calls["CreateModel"])


def test_workers_of_the_toolkit_share_one_engine(with_tokenizer):
    script = (
        "import inference, sys; model = inference.model_fn(sys.argv[1]);"
        "request = {'inputs': 'a', 'parameters': {'min_new_tokens': 3, 'max_new_tokens': 3}};"
        "print(list(inference.predict_fn(request, model)[0]), flush=True); input();"
        "print(model.status()['generated_tokens'], flush=True); input()"
    )
    path = f"{REPOSITORY / 'python'}:{EXAMPLES / 'sagemaker-inference-py/code'}"
    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "text": True,
        "env": os.environ | {"PYTHONPATH": path},
    }
    command = [sys.executable, "-c", script, with_tokenizer("qwen3")]
    with subprocess.Popen(command, **pipes) as first, subprocess.Popen(command, **pipes) as second:
        for expected in ("['generated_text']\n", "6\n"):
            assert [first.stdout.readline(), second.stdout.readline()] == [expected] * 2
            for worker in (first, second):
                print(file=worker.stdin, flush=True)


def test_an_inference_endpoint_is_made_and_asked(smollm2_server, monkeypatch, capsys):
    made = {}

    def answer(request):
        if request.url.port == smollm2_server.port:
            reply = smollm2_server.call(request.url.path, request.read() or None)
            return httpx2.Response(reply.status, text=reply.text)
        if "whoami" in request.url.path:
            return httpx2.Response(200, json={"name": "me", "type": "user"})
        made.update(json.loads(request.read() or "{}"))
        times = dict.fromkeys(("createdAt", "updatedAt"), "2025-01-01T00:00:00.000Z")
        status = {"state": "running", "url": smollm2_server.url, **times}
        return httpx2.Response(200, json=made | {"healthRoute": "/health", "status": status})

    monkeypatch.setenv("HF_TOKEN", "dummy")
    with httpx2.Client(transport=httpx2.MockTransport(answer)) as client:
        monkeypatch.setattr(huggingface_hub.utils._http, "_GLOBAL_CLIENT", client)
        run_example(monkeypatch, "inference-endpoints/create_endpoint.py", "--image", "registry/snug:cuda")
    assert "Paris" in capsys.readouterr().out
    assert made["model"]["image"] == {
        "custom": {"url": "registry/snug:cuda", "port": 80, "healthRoute": "/health"}
    }
