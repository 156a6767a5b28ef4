"""`snug batch`: its answers are the server's, whatever the order, budget, bad lines and crashes."""

import fcntl
import gzip
import json
import os
import random
import shutil
import subprocess
import time

import pytest

from faults import each_fault, faulty
from program import HANG_SECONDS, TEST_BUILD, Snug
from serving import serve
from tiny_models import edit_json

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
CPU = ("--device", "cpu", "--threads", 1, "--served-model-name", "m")


def line(custom_id, url=TEXT, **body):
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body}).encode()


def prompt(seed, length):
    return random.Random(seed).choices(range(250), k=length)


def some_requests(count):
    usual = {"max_tokens": 5, "ignore_eos": True}
    for index in range(count):
        if index % 3 == 0:
            messages = [{"role": "user", "content": f"Is {index} é?"}]
            yield line(f"r{index}", CHAT, messages=messages, temperature=0, logprobs=True, **usual)
        else:
            text = prompt(index % 2, 20) + prompt(index, index % 7)
            yield line(
                f"r{index}", prompt=text, temperature=1.5, seed=index, n=index % 3, logprobs=1, **usual
            )


GOOD = list(some_requests(12))
# Each with its custom_id, its code, and words from its message.
BAD = [
    (b'{"custom_id": "cut", "url": "/v1/com', "cut", "invalid_json_line", "not valid JSON"),
    (b"what", None, "invalid_json_line", "not valid JSON"),
    (b"what", None, "invalid_json_line", "not valid JSON"),
    (b"[1]", None, "invalid_json_line", "not a JSON object"),
    (b'{"body": ' + b"[" * 99, None, "invalid_json_line", "nested more than 64 deep"),
    (line("latin", prompt="x").replace(b'"x"', b'"\xe9"'), "latin", "invalid_json_line", "not valid UTF-8"),
    (line(None, prompt="a"), None, "missing_required_parameter", "`custom_id` is missing"),
    (line(7, prompt="a"), None, "invalid_custom_id", "must be a string"),
    (GOOD[1], None, "duplicate_custom_id", "'r1' is repeated from line 2"),
    (line("url", "/v1/nowhere", prompt="a"), "url", "invalid_url", "/v1/nowhere"),
    (line("get", prompt="a").replace(b"POST", b"GET"), "get", "invalid_method", "POST"),
    (b'{"custom_id": "bare", "url": "/v1/completions"}', "bare", "missing_required_parameter", "`body`"),
    (line("stream", prompt="a", stream=True), "stream", "invalid_request", "`stream`"),
    (line("events", "/generate_stream", inputs="a"), "events", "invalid_url", "streams"),
    (line("long", prompt=prompt(0, 300)), "long", "invalid_request", "maximum context length is 256"),
    (line("field", prompt="a", top_p=7), "field", "invalid_request", "`top_p`"),
]
MIXED = [*GOOD, *(bad[0] for bad in BAD)]


def read(path):
    return [json.loads(text) for text in path.read_bytes().splitlines()]


def outcomes(path):
    """By each line's id, all that does not depend on the clock or on what was cached."""
    results = read(path)
    found = {}
    for result in results:
        body = (result["response"] or {}).get("body", {})
        found[result["id"]] = (result["custom_id"], result["error"], body.get("choices", body.get("data")))
    assert len(found) == len(results)
    return found


def answers(path):
    return {key: choices for key, error, choices in outcomes(path).values() if not error}


@pytest.fixture(scope="module")
def model(with_tokenizer):
    return with_tokenizer("llama")


@pytest.fixture(scope="module")
def finished(snug, model, tmp_path_factory):
    """The input, the output and the summary of one run of MIXED."""
    folder = tmp_path_factory.mktemp("batch")
    (folder / "in").write_bytes(b"\n".join(MIXED) + b"\n")
    return (
        folder / "in",
        folder / "out",
        snug.json("batch", model, folder / "in", "--output", folder / "out", *CPU),
    )


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def batch(snug, model, output):
    def run(lines, *options, of=model, status=0, **more):
        content = lines if isinstance(lines, bytes) else b"\n".join(lines)
        return snug.json(
            "batch", of, "-", "--output", output, *CPU, *options, stdin=content, status=status, **more
        )

    return run


def test_answers_are_the_servers_in_openais_form(snug, model, finished):
    from openai.types.chat import ChatCompletion

    _, output, summary = finished
    assert summary["request_counts"] == {
        "total": len(MIXED),
        "completed": 12,
        "failed": len(BAD),
        "resumed": 0,
    }
    results = {result["custom_id"]: result for result in read(output)}
    with serve([snug.path, "serve", model, *CPU]) as server:
        for request in map(json.loads, GOOD):
            result = results[request["custom_id"]]
            assert list(result) == ["id", "custom_id", "response", "error"]
            assert list(result["response"]) == ["status_code", "request_id", "body"]
            assert (result["response"]["status_code"], result["error"]) == (200, None)
            expected = server.call(request["url"], request["body"]).json()
            assert result["response"]["body"]["choices"] == expected["choices"]
    ChatCompletion.model_validate(results["r0"]["response"]["body"])
    assert sorted(path.name for path in output.parent.iterdir()) == ["in", "out"]


def test_each_bad_line_gets_its_own_error(finished):
    from openai.types import BatchError

    failed = {result["error"]["line"]: result for result in read(finished[1]) if result["error"]}
    assert len(failed) == len(BAD)
    for number, (_, custom_id, code, words) in enumerate(BAD, len(GOOD) + 1):
        error = BatchError.model_validate(failed[number]["error"])
        assert (failed[number]["custom_id"], error.code) == (custom_id, code)
        assert error.message.startswith(f"line {number}: ")
        assert words in error.message
    refused = failed[len(MIXED)]["response"]
    assert (refused["status_code"], refused["body"]["error"]["param"]) == (400, "top_p")


def test_order_budget_and_form_change_no_answer(batch, output, finished):
    huge = line("huge", prompt="a" * 7_000_000)
    content = gzip.compress(b"\xef\xbb\xbf" + b"\r\n\r\n".join([huge, *reversed(GOOD)]))
    floor = batch(content, "--ram", "1MiB", status=3)["error"]["min_ram_bytes"]
    summary = batch(content, "--ram", f"{floor}B")
    assert summary["concurrency"] < finished[2]["concurrency"]
    assert summary["memory"]["ram_peak_bytes"] <= floor
    assert answers(output) == answers(finished[1])
    assert (read(output)[0]["custom_id"], read(output)[0]["error"]["code"]) == ("huge", "line_too_long")


@pytest.mark.parametrize("concurrency", [4, 24])
def test_a_shared_prefix_is_computed_once(batch, concurrency):
    """Six documents of 64 tokens follow one of 32, and each has four questions of 5."""
    lines = [
        line(
            str(index), prompt=prompt(0, 32) + prompt(1 + index % 6, 64) + prompt(9 + index, 5), max_tokens=3
        )
        for index in range(24)
    ]
    summary = batch(lines, "--concurrency", concurrency, "--context", 112)
    assert summary["tokens"]["prompt"] == 32 + 6 * 64 + 24 * 5
    assert summary["passes"] <= 2 + 4 * 24 // concurrency


def test_a_short_pool_pauses_nobody(batch):
    """The prompts' ids take one token each, but their text takes more than the plan expects."""
    lines = [
        line(str(index), prompt=f"{index} " + "~^" * 20, max_tokens=40, ignore_eos=True) for index in range(9)
    ]
    summary = batch(lines, "--context", 128)
    assert summary["kv_tokens"] < 9 * 80
    assert (summary["pauses"], summary["tokens"]["new"]) == (0, 9 * 40)


def test_a_request_with_no_limit_gets_the_commands(batch, output):
    batch(
        [line("a", CHAT, messages=[{"role": "user", "content": "a"}], ignore_eos=True)], "--max-new-tokens", 3
    )
    assert read(output)[0]["response"]["body"]["usage"]["completion_tokens"] == 3


@pytest.mark.parametrize("place", ["in the first id", "among the errors", "in an answer", "before a newline"])
def test_it_resumes_from_any_byte(batch, output, finished, place):
    whole = finished[1].read_bytes()
    end = {
        "in the first id": 20,
        "among the errors": whole.index(b"not valid JSON") + 700,
        "in an answer": len(whole) - 2500,
        "before a newline": whole.rindex(b"\n", 0, -1),
    }[place]
    output.write_bytes(whole[:end] + (b"\0" * 99 if place == "in an answer" else b""))
    kept = whole[: whole.rfind(b"\n", 0, end + 1) + 1]
    counts = batch(MIXED)["request_counts"]
    assert counts == finished[2]["request_counts"] | {"resumed": kept.count(b"\n")}
    assert output.read_bytes().startswith(kept)
    assert outcomes(output) == outcomes(finished[1])


def test_a_finished_batch_is_left_alone_and_takes_more_lines(batch, output, finished):
    shutil.copy(finished[1], output)
    assert batch(MIXED)["passes"] == 0
    assert output.read_bytes() == finished[1].read_bytes()
    # As `jq -c 'select(.error == null)'` leaves it.
    kept = [json.dumps(one, separators=(",", ":")) + "\n" for one in read(output) if not one["error"]]
    output.write_text("".join(kept))
    counts = batch([line("new", prompt="a"), *reversed(GOOD)])["request_counts"]
    assert counts == {"total": 13, "completed": 13, "failed": 0, "resumed": 12}


def test_a_full_disk_loses_nothing(snug, model, batch, output, finished):
    small = snug.under("prlimit", f"--fsize={finished[1].stat().st_size - 2000}")
    error = small.json("batch", model, finished[0], "--output", output, *CPU, status=1)["error"]
    assert "run the same command again" in error["message"]
    assert batch(MIXED)["request_counts"]["resumed"] > len(BAD)
    assert outcomes(output) == outcomes(finished[1])


def test_other_files_are_never_touched(snug, model, tiny, batch, output, finished):
    def refusal(content, lines=MIXED, **options):
        output.write_bytes(content)
        message = batch(lines, status=2, **options)["error"]["message"]
        assert output.read_bytes() == content
        return message

    whole = finished[1].read_bytes()
    openais = b'{"id": "batch_req_6790a1b2c3d4e5f60718293a4b5c6d7e", "custom_id": "r0", "error": null}'
    for content in (
        b"my notes",
        b'{"a": 1}',
        b'{"a": ',
        openais,
        GOOD[0] + b"\n",
        b"\0" * 9,
        whole + b"note",
    ):
        assert "was not written by 'snug batch'" in refusal(content)
    assert "line 1 is cut short" in refusal(whole[:90] + b"\n" + whole)
    assert "not in standard input" in refusal(whole[:-9], [GOOD[0].replace(b"Is", b"Was"), *MIXED[1:]])
    assert "another model" in refusal(whole, of=tiny("llama"))
    with output.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "another 'snug batch' is writing" in refusal(whole[:-9])
    (link := output.with_name("link")).hardlink_to(output)
    for path, words in ((link, "is the input"), ("/dev/null", "not a regular file")):
        assert words in snug.json("batch", model, output, "--output", path, status=2)["error"]["message"]


def test_it_resumes_only_with_options_that_give_the_same_answers(model, batch, output, finished):
    start = finished[1].read_bytes()[:-9]
    output.write_bytes(start)
    for option, value in {
        "--quantize": "int8",
        "--dtype": "f16",
        "--kv-dtype": "q8",
        "--lora": f"tuned={model}",
        "--embedder": model,
        "--reranker": model,
        "--runner": "pooling",
        "--context": 100,
        "--max-input-tokens": 50,
        "--max-image-tokens": 64,
        "--max-new-tokens": 7,
        "--chat-template": "{{ messages[0].content }}",
        "--default-chat-template-kwargs": '{"a": 1}',
        "--chat-template-content-format": "openai",
        "--tool-call-parser": "hermes",
        "--reasoning-parser": "qwen3",
    }.items():
        message = batch(MIXED, option, value, status=2)["error"]["message"]
        assert f"other options that change answers, than this run's: {model} {option} " in message
    assert output.read_bytes() == start
    batch(MIXED, "--ram", "200MiB", "--concurrency", 3, "--prefill-chunk", 9, "--speculate", "lookup")
    assert outcomes(output) == outcomes(finished[1])

    output.unlink()
    batch(GOOD[:1], "--quantize", "int8")
    batch(GOOD, status=2)
    assert batch(GOOD, "--quantize", "int8")["request_counts"]["resumed"] == 1


def check_what_is_left(batch, output, lines, left, *options, of):
    """The smallest budget answers all but `left`, and a larger one then ends as if it had done them all."""
    batch(lines, *options, of=of)
    expected = outcomes(output)
    output.unlink()
    floor = batch(lines, *options, "--ram", "1MiB", of=of, status=3)["error"]["min_ram_bytes"]
    summary = batch(lines, *options, "--ram", floor, of=of, status=3)
    assert summary["left_for_more_memory"] == len(left)
    assert outcomes(output) == {key: found for key, found in expected.items() if found[0] not in left}
    assert batch(lines, *options, of=of)["request_counts"]["resumed"] == len(lines) - len(left)
    assert outcomes(output) == expected
    return {custom_id for custom_id, error, _ in expected.values() if error}


def test_a_budget_that_shortens_the_context_changes_no_result(model, batch, output, tmp_path):
    roomy = shutil.copytree(model, tmp_path / "roomy")
    edit_json(roomy / "config.json", max_position_embeddings=1500)
    usual = {"temperature": 0, "ignore_eos": True}
    messages = [{"role": "user", "content": "a"}]
    left = {
        "long prompt": line("long prompt", prompt=prompt(0, 1400), max_tokens=2, **usual),
        "long answer": line("long answer", prompt=prompt(0, 400), max_tokens=None, **usual),
        "cut prompt": line(
            "cut prompt", prompt=prompt(0, 1600), truncate_prompt_tokens=-1, max_tokens=2, **usual
        ),
        "beams": line("beams", prompt=prompt(0, 400), use_beam_search=True, n=2, max_tokens=1000),
    }
    others = [
        line("short", prompt="a", max_tokens=2, **usual),
        line("no limit", CHAT, messages=messages, guided_choice=["yes", "no"], temperature=0),
        line("wide limit", CHAT, messages=messages, guided_choice=["yes"], temperature=0, max_tokens=1400),
        line("too long", prompt=prompt(0, 1600)),
    ]
    assert check_what_is_left(batch, output, [*left.values(), *others], left, of=roomy) == {"too long"}


@pytest.mark.slow
def test_texts_and_images_beyond_the_budget_are_left(model, batch, output, tmp_path):
    import pooling_models
    import tiny_vision_models
    from image_files import data_url, picture, saved

    embedder = pooling_models.save_transformer(tmp_path / "embedder", "bert", max_position_embeddings=2048)
    edit_json(embedder / "tokenizer_config.json", model_max_length=2048)
    lines = [line(str(length), "/v1/embeddings", input=[7] * length) for length in (9, 2000, 2049)]
    for main, options in ((embedder, ()), (model, ("--embedder", embedder))):
        assert check_what_is_left(batch, output, lines, ["2000"], *options, of=main) == {"2049"}
        output.unlink()

    def asking(custom_id, content):
        parts = [{"type": "image_url", "image_url": {"url": data_url(content)}}]
        return line(
            custom_id, CHAT, messages=[{"role": "user", "content": parts}], max_tokens=2, temperature=0
        )

    small = picture(40, 30)
    lines = [
        asking("small", saved(small, "PNG")),
        asking("damaged", saved(small, "PNG")[:-300]),
        asking("held whole", saved(small.resize((4000, 3000), 0), "JPEG", progressive=True)),
        asking("long", saved(small, "JPEG").ljust(3_000_000, b"\0")),
    ]
    (tmp_path / "seer").mkdir()
    seer = tiny_vision_models.save("qwen3-vl", tmp_path / "seer")
    assert check_what_is_left(batch, output, lines, ["held whole", "long"], of=seer) == {"damaged"}


@pytest.mark.slow
def test_a_small_gpu_leaves_no_text(output, tmp_path):
    """More RAM would not help a line that was left so that the cache fits in VRAM."""
    import pooling_models

    sizes = {"max_position_embeddings": 8192, "head_dim": 128, "num_key_value_heads": 2}
    embedder = pooling_models.save_transformer(tmp_path / "embedder", "qwen3", **sizes)
    edit_json(embedder / "tokenizer_config.json", model_max_length=8192)
    summary = Snug(TEST_BUILD / "snug-emulated").json(
        *("batch", embedder, "-", "--output", output, "--vram", "40MiB"),
        stdin=line("a", "/v1/embeddings", input=[7, 8], user="a" * 5000),
        env={"SNUG_BACKEND": "cuda"},
    )
    assert summary["context_tokens"] == 8192


def assert_as_served(snug, results, requests, *options):
    def lasting(body):
        return {name: value for name, value in body.items() if name not in ("id", "created", "usage")}

    bodies = {result["custom_id"]: result["response"]["body"] for result in results}
    with serve([snug.path, "serve", *options, *CPU]) as server:
        for request in map(json.loads, requests):
            served = server.call(request["url"], request["body"])
            assert served.status == 200
            ours, theirs = lasting(bodies[request["custom_id"]]), lasting(served.json())
            if request["url"] == "/v1/responses":
                ours, theirs = (body["output"][0]["content"] for body in (ours, theirs))
            assert ours == theirs


@pytest.mark.slow
def test_one_file_mixes_routes_and_models(snug, model, batch, output, tmp_path):
    import pooling_models

    embedder = pooling_models.save_embedder(tmp_path / "embedder", "bert")
    others = (
        "--embedder",
        embedder,
        "--reranker",
        pooling_models.save_classifier(tmp_path / "ranks", "bert"),
    )
    messages = [{"role": "user", "content": "Hi"}]
    embeddings = [
        line(f"e{index}", "/v1/embeddings", input=["the fox " * (1 + index % 9)] * 9) for index in range(300)
    ]
    lines = [
        line("rerank", "/v1/rerank", query="a fox", documents=["the dog", "the fox"]),
        line("responses", "/v1/responses", input="Hi", max_output_tokens=16, temperature=0),
        line("messages", "/v1/messages", model="m", messages=messages, max_tokens=4, temperature=0),
        line("tgi", "/generate", inputs="Hi", parameters={"max_new_tokens": 4}),
        line("beams", prompt="Hi", use_beam_search=True, n=3, max_tokens=6),
        line("scores", prompt=prompt(0, 200), echo=True, logprobs=20, max_tokens=1, seed=1),
        line("schema", CHAT, messages=messages, guided_choice=["yes", "no"], seed=1),
        *GOOD,
        *embeddings,
    ]
    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    bad = [
        line("empty", "/v1/embeddings", input=""),
        line("i", CHAT, messages=[{"role": "user", "content": image}]),
    ]
    assert batch(lines + bad, *others)["request_counts"]["failed"] == 2
    assert_as_served(snug, read(output), lines, model, *others)
    output.unlink()
    floor = batch(embeddings, "--ram", "1MiB", of=embedder, status=3)["error"]["min_ram_bytes"]
    assert batch(embeddings, "--ram", f"{floor}B", of=embedder)["memory"]["ram_peak_bytes"] <= floor
    assert_as_served(snug, read(output), embeddings, embedder)


@pytest.mark.slow
def test_a_text_with_no_finite_embedding_fails_alone(batch, output, tmp_path):
    from safetensors.torch import load_file, save_file

    import pooling_models

    embedder = pooling_models.save_embedder(tmp_path / "embedder", "bert")
    weights = load_file(embedder / "model.safetensors")
    weights["embeddings.word_embeddings.weight"][9] = float("nan")
    save_file(weights, embedder / "model.safetensors")
    batch([line(str(token), "/v1/embeddings", input=[token]) for token in (8, 9)], of=embedder)
    codes = {result["custom_id"]: result["error"] and result["error"]["code"] for result in read(output)}
    assert codes == {"8": None, "9": "server_error"}


@pytest.mark.slow
def test_images_get_their_tower_in_the_smallest_budget(snug, batch, output, tmp_path):
    import tiny_vision_models
    from image_files import data_url, picture, saved

    seer = tiny_vision_models.save("qwen3-vl", tmp_path)
    lines = []
    for index in range(12):
        image = {"url": data_url(saved(picture(90, 70, index % 3), "PNG"))}
        parts = [{"type": "image_url", "image_url": image}, {"type": "text", "text": f"What is {index}?"}]
        messages = [{"role": "user", "content": parts}]
        lines.append(line(str(index), CHAT, messages=messages, max_tokens=3, temperature=0, logprobs=True))
    floor = batch(lines, "--ram", "1MiB", of=seer, status=3)["error"]["min_ram_bytes"]
    for budget in (floor, 2**30):
        output.unlink()
        assert batch(lines, "--ram", f"{budget}B", of=seer)["memory"]["ram_peak_bytes"] <= budget
        assert_as_served(snug, read(output), lines, seer)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["gemma3", "qwen3.5", "t5-v1.1", "mixtral-fused"])
def test_each_kind_of_state_answers_as_the_server_does(snug, with_tokenizer, batch, output, variant):
    usual = {"max_tokens": 20, "temperature": 1, "logprobs": 0}
    lines = [
        line(str(index), prompt=prompt(index % 2, 64) + prompt(9 + index, 5), seed=index, **usual)
        for index in range(20)
    ]
    summary = batch(lines, of=with_tokenizer(variant))
    assert_as_served(snug, read(output), lines, with_tokenizer(variant))
    # An encoder shares nothing, and a recurrent state is kept a page before the prompt's end.
    assert summary["tokens"]["cached"] == 18 * {"t5-v1.1": 0, "qwen3.5": 48}.get(variant, 64)


def test_a_request_that_fails_while_running_fails_alone(batch, output):
    """The one token that spells its choice would end it."""
    summary = batch([*GOOD, line("odd", prompt="a", guided_choice=["#"], stop_token_ids=[2])])
    assert summary["request_counts"]["completed"] == len(GOOD)
    assert [result["error"]["code"] for result in read(output) if result["error"]] == ["server_error"]


@pytest.mark.slow
def test_on_cuda_a_batch_answers_as_one_request_at_a_time_does(with_tokenizer, finished, output):
    emulated = Snug(TEST_BUILD / "snug-emulated")
    found = []
    for options in ((), ("--concurrency", 1)):
        output.unlink(missing_ok=True)
        command = (
            "batch",
            with_tokenizer("llama", "bf16"),
            finished[0],
            "--output",
            output,
            "--device",
            "gpu",
        )
        summary = emulated.json(*command, *options, env={"SNUG_BACKEND": "cuda"})
        assert summary["request_counts"]["completed"] == len(GOOD)
        found.append((summary["passes"], answers(output)))
    assert 4 * found[0][0] < found[1][0]
    assert found[0][1] == found[1][1]


@pytest.mark.slow
def test_kills_at_random_moments_lose_and_double_nothing(snug, model, batch, output, tmp_path):
    lines = [*some_requests(600), *MIXED[12:]]
    batch(lines)
    expected = outcomes(output)
    output.write_bytes(b"")
    (tmp_path / "in").write_bytes(b"\n".join(lines))
    command = [snug.path, "batch", model, tmp_path / "in", "--output", output, "-q", "--concurrency", 8, *CPU]
    kills = 0
    while True:
        goal = output.stat().st_size + random.Random(kills).randrange(60_000)
        with subprocess.Popen(list(map(str, command))) as process:
            deadline = time.monotonic() + HANG_SECONDS
            while process.poll() is None and output.stat().st_size < goal and time.monotonic() < deadline:
                time.sleep(0.001)
            process.kill()
        if process.returncode == 0:
            break
        assert process.returncode == -9
        kills += 1
    assert kills > 3
    assert outcomes(output) == expected


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["kill", "full", "error", "short"])
def test_any_write_may_fail(snug, model, batch, output, finished, kind):
    def run(environment):
        output.unlink(missing_ok=True)
        return snug("batch", model, finished[0], "--output", output, *CPU, env=environment)

    for spoilt in each_fault(run, output.parent, "write", kind, lasts=True):
        assert spoilt.returncode in (0, 1, -9), spoilt.stderr
        batch(MIXED)
        assert outcomes(output) == outcomes(finished[1])


@pytest.mark.slow
def test_weights_that_cannot_be_read_stop_the_run_and_fail_no_request(snug, model, batch, output, finished):
    """The disk fails once the output exists, which here is once the first answer is written."""
    floor = batch(GOOD, "--ram", "1MiB", status=3)["error"]["min_ram_bytes"]
    lines = list(some_requests(200))
    switch = output.with_name("switch")
    (requests := output.with_name("in")).write_bytes(b"\n".join(lines))
    command = [snug.path, "batch", model, requests, "--output", output, "--ram", f"{floor}B", *CPU]
    environment = {
        name: str(value) for name, value in faulty(model, "read", "error", 1, True, switch).items()
    }
    with subprocess.Popen(list(map(str, command)), env=os.environ | environment) as process:
        while process.poll() is None and output.stat().st_size == 0:
            time.sleep(0.001)
        switch.touch()
    assert process.returncode == 1
    assert not any(result["error"] for result in read(output))
    assert batch(lines)["request_counts"]["completed"] == 200


@pytest.mark.slow
def test_a_million_lines_keep_to_the_smallest_budget(snug, model, batch, output, tmp_path, cgroup):
    count = 1_000_000
    with (tmp_path / "in").open("wb") as file:
        file.writelines(
            line(str(index % (count - 5)), "/tokenize", inputs="a") + b"\n" for index in range(count)
        )
    floor = batch([line("a", "/tokenize", inputs="a")], "--ram", "1MiB", status=3)["error"]["min_ram_bytes"]
    limited = snug.under(*cgroup(floor + 2**23).launcher)
    for resumed in (0, count // 2):
        summary = limited.json(
            "batch", model, tmp_path / "in", "--output", output, "--ram", f"{floor}B", *CPU
        )
        assert summary["request_counts"] == {
            "total": count,
            "completed": count - 5,
            "failed": 5,
            "resumed": resumed,
        }
        assert summary["memory"]["ram_peak_bytes"] <= floor
        with output.open("rb") as file:
            sizes = [len(text) for text in file]
        assert len(sizes) == count
        os.truncate(output, sum(sizes[: count // 2]) + 30)
