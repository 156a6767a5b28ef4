"""boto3 against a container that is started as SageMaker starts it."""

import json
import shutil

import pytest
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from front_door import sagemaker_runtime
from serving import serve

TEXT = "The capital of France is"


@pytest.fixture(autouse=True)
def no_metadata_lookup(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def invoke(runtime, body):
    response = runtime.invoke_endpoint(
        EndpointName="snug", ContentType="application/json", Body=json.dumps(body)
    )
    return json.load(response["Body"])


def test_the_body_decides_the_protocol(smollm2_server):
    two = {"max_new_tokens": 2}
    with sagemaker_runtime(smollm2_server) as runtime:
        assert invoke(runtime, {"inputs": TEXT, "parameters": two}) == [{"generated_text": TEXT + " Paris."}]
        listed = invoke(
            runtime, {"inputs": [TEXT, TEXT], "parameters": two | {"return_full_text": False, "top_p": 1.0}}
        )
        assert listed == 2 * [[{"generated_text": " Paris."}]]
        assert invoke(runtime, {"inputs": TEXT, "parameters": {"max_length": 6}}) == [
            {"generated_text": TEXT + " Paris"}
        ]
        assert (
            len(
                invoke(
                    runtime,
                    {"inputs": TEXT, "parameters": two | {"do_sample": True, "num_return_sequences": 3}},
                )
            )
            == 3
        )
        assert (
            invoke(runtime, {"prompt": TEXT, "max_tokens": 2, "temperature": 0})["choices"][0]["text"]
            == " Paris."
        )
        assert (
            invoke(runtime, {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2})["object"]
            == "chat.completion"
        )

        with pytest.raises(runtime.exceptions.ModelError) as refusal:
            invoke(runtime, {"inputs": [TEXT], "parameters": {"guidance_scale": 4}})
        original = json.loads(refusal.value.response["OriginalMessage"])
        assert (refusal.value.response["OriginalStatusCode"], original["code"]) == (400, 400)
        assert "`guidance_scale`" in original["message"]


def test_streaming(smollm2_server):
    body = json.dumps({"inputs": TEXT, "parameters": {"max_new_tokens": 2}, "stream": True})
    with sagemaker_runtime(smollm2_server) as runtime:
        parts = runtime.invoke_endpoint_with_response_stream(EndpointName="snug", Body=body)["Body"]
        lines = b"".join(part["PayloadPart"]["Bytes"] for part in parts).decode().split("\n\n")
    assert [json.loads(line.removeprefix("data:"))["token"]["text"] for line in lines[:-1]] == [" Paris", "."]


@pytest.mark.parametrize(
    ("task", "key", "prefix"),
    [
        ("translation_en_to_de", "translation_text", "translate English to German: "),
        ("summarization", "summary_text", "summarize: "),
    ],
)
def test_t5_tasks_with_the_settings_of_the_incidents(snug, t5_small, tmp_path, task, key, prefix):
    folder = shutil.copytree(
        t5_small, tmp_path / "model", copy_function=lambda file, link: (tmp_path / link).symlink_to(file)
    )
    (folder / "code").mkdir()
    for name in ("code/inference.py", "handler.py"):
        (folder / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    texts = ["The house is wonderful.", "A small dog sleeps in the garden while the children play."]
    tokenizer, model = (
        AutoTokenizer.from_pretrained(t5_small),
        AutoModelForSeq2SeqLM.from_pretrained(t5_small),
    )
    parameters = model.config.task_specific_params[task]
    assert (parameters.pop("prefix"), parameters["num_beams"]) == (prefix, 4)

    def theirs(**changes):
        answers = (
            model.generate(**tokenizer(prefix + text, return_tensors="pt"), **parameters | changes)[0]
            for text in texts
        )
        as_pipelines_do = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return [{key: tokenizer.decode(tokens, **as_pipelines_do)} for tokens in answers]

    expected = theirs(max_length=13)
    settings = {
        "HF_MODEL_ID": folder,
        "HF_TASK": task,
        "SM_NUM_GPUS": 1,
        "SAGEMAKER_MODEL_SERVER_WORKERS": 4,
        "MAX_TOTAL_TOKENS": 128,
    }
    with serve([snug.path, "serve"], settings) as server, sagemaker_runtime(server) as runtime:
        assert server.call("/ping").status == server.call("/ping", b"").status == 200
        assert invoke(runtime, {"inputs": texts, "parameters": {"max_new_tokens": 12}}) == expected
        assert invoke(runtime, {"inputs": texts}) == theirs(max_length=100)
        undone = {"num_beams": 1, "min_length": 0, "max_length": 30}
        assert invoke(runtime, {"inputs": texts, "parameters": undone}) == theirs(**undone)
        assert server.call("/", {"inputs": texts[0], "parameters": {"max_length": 13}}).json() == expected[:1]
        assert server.call("/predict", {"inputs": "word " * 500}).status == 400
        assert (
            server.call(
                "/predict", {"inputs": "word " * 500, "parameters": {"truncation": True, "max_new_tokens": 2}}
            ).status
            == 200
        )
        assert all(f"{name}=" in server.log for name in settings)
        assert all(f"{name} is ignored" in server.log for name in ("code/ folder", "handler.py"))
    assert not (tmp_path / "ran").exists()
