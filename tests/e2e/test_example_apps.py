"""The Streamlit app, the Ray recipe, the manifests and the Dockerfile, for `scripts/check-all examples`."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import snug as package
from program import HANG_SECONDS

pytestmark = pytest.mark.slow

REPOSITORY = Path(__file__).resolve().parents[2]
QUESTION = "What is the capital of France?"


def children():
    return {
        child for path in Path("/proc/self/task").glob("*/children") for child in path.read_text().split()
    }


@pytest.fixture
def start_app(monkeypatch):
    import streamlit
    from streamlit.testing.v1 import AppTest

    def start(model):
        monkeypatch.setenv("MODEL", str(model))
        return AppTest.from_file(REPOSITORY / "examples/streamlit/app.py", default_timeout=HANG_SECONDS).run()

    yield start
    streamlit.cache_resource.clear()


def ask(app, **sliders):
    app.button[0].click()
    for slider, value in zip(
        app.slider, ({"t": 0.0, "p": 1.0, "k": 0, "r": 1.0, "n": 16} | sliders).values(), strict=True
    ):
        slider.set_value(value)
    app.run().chat_input[0].set_value(QUESTION).run()
    assert not app.exception
    assert not app.error
    return app.session_state.messages[-1]["content"]


def test_streamlit_keeps_one_engine_across_reruns_and_visitors(start_app, smollm2):
    others = children()
    app = start_app(smollm2)
    [engine] = children() - others
    greedy = ask(app)
    assert "Paris" in greedy
    assert ask(app, t=2.0) != greedy
    assert ask(app, t=2.0, k=1) == greedy
    assert ask(app, t=0.5, p=0.05) == greedy
    assert ask(app, r=2.0) != greedy
    app.chat_input[0].set_value("And of Italy?").run()
    assert [message.name for message in app.run().chat_message] == ["user", "assistant"] * 2
    assert ask(start_app(smollm2)) == greedy
    assert children() - others == {engine}


def test_streamlit_takes_a_model_with_no_template_and_shows_errors(start_app, distilgpt2):
    with package.pipeline(model=distilgpt2, do_sample=False, return_full_text=False) as generate:
        [expected] = generate(f"### User Message\n{QUESTION}\n\n### Assistant\n", max_new_tokens=16)
    assert ask(start_app(distilgpt2)) == expected["generated_text"]
    assert "nowhere" in start_app("/nowhere").error[0].value


def test_the_manifests_are_valid_and_name_what_the_server_has(smollm2_server):
    import kubernetes_validate
    import yaml

    deployment, _, autoscaler = documents = list(
        yaml.safe_load_all((REPOSITORY / "examples/kubernetes/snug.yaml").read_text())
    )
    for document in documents:
        kubernetes_validate.validate(document, "1.33", strict=True)
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    for probe in ("livenessProbe", "readinessProbe"):
        assert smollm2_server.call(container[probe]["httpGet"]["path"]).status == 200
    metric = autoscaler["spec"]["metrics"][0]["pods"]["metric"]["name"]
    assert f"# TYPE {metric} gauge" in smollm2_server.call("/metrics").text


def test_the_dockerfile_parses_and_names_what_exists():
    import dockerfile

    stages = set()
    for command in dockerfile.parse_file(str(REPOSITORY / "Dockerfile")):
        assert command.cmd.lower() in dockerfile.all_cmds()
        sources = [flag.removeprefix("--from=") for flag in command.flags if flag.startswith("--from=")]
        for source in [command.value[0]] if command.cmd == "FROM" else sources:
            assert source in stages or ":" in source
        if command.cmd == "FROM":
            stages.add(command.value[2])
        if command.cmd == "RUN":
            assert os.access(
                REPOSITORY / re.sub("^/image", "scripts/image", command.value[0].split()[0]), os.X_OK
            )
    assert stages >= {"cpu", "cuda", "vulkan"}


# A network with only loopback, so that Ray can neither be reached nor reach anything.
ALONE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
ON_A_LOCAL_RAY = """
import ray, runpy, sys
ray.init(address="local", num_cpus=4, include_dashboard=False, object_store_memory=100 * 2**20)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_ray_answers_every_row_as_the_server_would(smollm2, smollm2_server, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    if subprocess.run([*ALONE, "true"], capture_output=True).returncode != 0:
        pytest.skip("NOT TESTED ON RAY: no network namespace can be made")
    prompts = [QUESTION, "a " * 9000, *(f"What follows {number}?" for number in range(6))]
    pq.write_table(pa.table({"number": range(len(prompts)), "prompt": prompts}), tmp_path / "in.parquet")
    # Even with its usage statistics off, Ray asks the clouds' metadata services unless it finds this file.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    settings = {"max_tokens": 8, "temperature": 1, "seed": 1}
    options = ["--replicas=2", "--cpus=1", "--ram-gib=0.5", "--rows=2", f"--settings={json.dumps(settings)}"]
    with tempfile.TemporaryDirectory() as short_folder:  # For its sockets.
        variables = {"HOME": tmp_path, "RAY_TMPDIR": short_folder, "RAY_USAGE_STATS_ENABLED": 0}
        variables |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0, "AWS_EC2_METADATA_DISABLED": "true"}
        variables["RAY_raylet_start_wait_time_s"] = HANG_SECONDS
        variables["PYTHONPATH"] = f"{REPOSITORY / 'python'}:{os.environ.get('PYTHONPATH', '')}"
        recipe = [REPOSITORY / "examples/ray/run.py", smollm2, "in.parquet", "out", *options]
        subprocess.run(
            [*ALONE, sys.executable, "-c", ON_A_LOCAL_RAY, *recipe],
            cwd=tmp_path,
            env=os.environ | {name: str(value) for name, value in variables.items()},
            timeout=2 * HANG_SECONDS,
            check=True,
        )
    rows = pq.read_table(tmp_path / "out").sort_by("number").to_pylist()
    assert [row["prompt"] for row in rows] == prompts
    assert "maximum context length" in rows.pop(1)["error"]
    for row in rows:
        body = {"messages": [{"role": "user", "content": row["prompt"]}], **settings}
        [choice] = smollm2_server.call("/v1/chat/completions", body).json()["choices"]
        assert (row["answer"], row["error"]) == (choice["message"]["content"], None)
