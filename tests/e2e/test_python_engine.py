"""The life of a pipeline's child process, its budget, and its errors."""

import contextlib
import gc
import logging
import os
import pickle
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import snug as package
from program import HANG_SECONDS
from snug._client import is_listening

GREEDY = {"do_sample": False, "max_new_tokens": 4}
# It answers each line of its input, and so can be driven as a server's worker is.
WORKER = """
import os, sys, snug
generate = snug.pipeline(model=sys.argv[1], shared=sys.argv[2] == "True", do_sample=False, max_new_tokens=4)
assert not {"torch", "numpy", "transformers"} & set(sys.modules)
for line in sys.stdin:
    if line == "fork\\n":
        if os.fork() == 0:
            print(ascii(generate("a")), flush=True)
            sys.exit()
        os.wait()
    else:
        print(ascii(generate("a")), flush=True)
"""
# Once its engine is dead, it forks workers: at once, or while a thread of its own starts the next.
FORKER = """
import os, subprocess, sys, threading, multiprocessing, snug
generate = snug.pipeline(model=sys.argv[1], do_sample=False, max_new_tokens=4)
expected = generate("a")
print("ready", flush=True)
sys.stdin.readline()
starts, starting = multiprocessing.Value("i"), threading.Event()

class CountedPopen(subprocess.Popen):
    def __init__(self, *arguments, **options):
        with starts.get_lock():
            starts.value += 1
        starting.set()
        super().__init__(*arguments, **options)

def work():
    barrier.wait()
    assert generate("a") == expected
    barrier.wait()

subprocess.Popen = CountedPopen
if sys.argv[2] == "during a restart":
    threading.Thread(target=generate, args=["a"]).start()
    starting.wait()
context = multiprocessing.get_context("fork")
barrier = context.Barrier(4)
workers = [context.Process(target=work) for _ in range(4)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
print([worker.exitcode for worker in workers], starts.value)
"""
ENVIRONMENT = {"PYTHONPATH": str(Path(package.__file__).parents[1])}


@pytest.fixture
def model(with_tokenizer, tmp_path):
    """At a path of its own, by which this test's engines are known."""
    (tmp_path / "model").symlink_to(with_tokenizer("llama"))
    return tmp_path / "model"


def engines_of(model):
    """Each one's process id, and its socket."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            words = path.read_text(errors="replace").split("\0")
            if "serve" in words and str(model) in words:
                socket = next(word for word in words if word.startswith("--socket="))
                found[int(path.parent.name)] = Path(socket.partition("=")[2])
    return found


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def worker(model):
    with contextlib.ExitStack() as stack:

        def start(is_shared=False):
            process = subprocess.Popen(
                [sys.executable, "-c", WORKER, model, str(is_shared)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | ENVIRONMENT,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def ask(process, line="go"):
    print(line, file=process.stdin, flush=True)
    answer = process.stdout.readline()
    assert "generated_text" in answer
    return answer


def test_it_outlives_its_thread_and_ends_with_the_last_reference(model):
    with ThreadPoolExecutor(1) as thread:
        generate = thread.submit(package.pipeline, model=model).result()
    [(process_id, socket)] = engines_of(model).items()
    assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
    assert os.getsid(process_id) != os.getsid(0), "Ctrl-C would reach it"
    generate("a", **GREEDY)
    assert list(engines_of(model)) == [process_id]
    del generate
    gc.collect()
    assert not engines_of(model)
    assert not socket.exists()


def test_it_survives_a_fork_but_not_its_parent(model, worker):
    parent = worker()
    answer = ask(parent)
    before = engines_of(model)
    assert ask(parent, "fork") == ask(parent) == answer
    assert engines_of(model) == before
    parent.kill()
    wait_until(lambda: not engines_of(model))
    assert not any(socket.exists() for socket in before.values())


@pytest.mark.parametrize("when", ["during a restart", "before any"])
def test_forks_that_find_the_engine_dead_wait_for_one_new_one(model, when):
    command = [sys.executable, "-c", FORKER, model, when]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT, start_new_session=True, **streams) as parent:
        try:
            parent.stdout.readline()
            [(process_id, socket)] = engines_of(model).items()
            os.kill(process_id, signal.SIGKILL)
            wait_until(lambda: not is_listening(socket))
            assert parent.communicate("\n", HANG_SECONDS)[0] == "[0, 0, 0, 0] 1\n"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(parent.pid, signal.SIGKILL)
    assert not socket.with_suffix(".lock").exists()


def test_workers_share_one_engine_and_one_takes_over(model, worker):
    workers = [worker(is_shared=True) for _ in range(3)]
    [answer] = {ask(one) for one in workers}
    [first] = engines_of(model)
    parent_id = int(Path(f"/proc/{first}/stat").read_text().split()[3])
    [owner] = [one for one in workers if one.pid == parent_id]
    owner.kill()
    owner.wait()
    assert {ask(one) for one in workers if one is not owner} == {answer}
    [second] = engines_of(model)
    assert second != first


def test_a_killed_engine_is_reported_and_then_replaced(smollm2, tmp_path):
    (model := tmp_path / "model").symlink_to(smollm2)
    with package.pipeline(model=model, context=2048, concurrency=1, min_new_tokens=2000) as generate:
        dropped = generate.stream("a", max_new_tokens=2000)
        next(dropped)
        del dropped
        wait_until(lambda: generate.status()["running"] == 0)
        assert generate.status()["generated_tokens"] < 2000

        stream = generate.stream("a", max_new_tokens=2000)
        next(stream)
        os.kill(*engines_of(model), signal.SIGKILL)
        with pytest.raises(package.EngineStoppedError, match=r"signal 9.*smaller `ram`"):
            list(stream)
        assert generate("a", **GREEDY)
    assert not engines_of(model)
    with pytest.raises(package.EngineStoppedError, match="was closed"):
        generate("a")


def test_a_refusal_names_a_budget_that_works(model):
    with pytest.raises(package.DoesNotFitError, match="needs at least") as refusal:
        package.pipeline(model=model, ram="8MiB")
    budget_bytes = pickle.loads(pickle.dumps(refusal.value)).min_ram_bytes
    with package.pipeline(model=model, ram=budget_bytes) as generate:
        generate(["a"] * 40, **GREEDY)
        status = generate.status()
    assert status["ram_peak_bytes"] <= status["devices"][-1]["budget_bytes"] == budget_bytes


def test_the_default_budget_leaves_the_parent_a_quarter(model, cgroup):
    script = (
        "import snug, sys; print(snug.pipeline(model=sys.argv[1]).status()['devices'][-1]['budget_bytes'])"
    )
    environment = os.environ | ENVIRONMENT
    command = [*cgroup(1000 << 20).launcher, sys.executable, "-c", script, model]
    assert 650 << 20 < int(subprocess.check_output(command, env=environment)) < 750 << 20


def test_the_parents_variables_are_not_settings(model, monkeypatch, caplog):
    for name, value in {"API_KEY": "the app's", "HF_TASK": "fill-mask", "MAX_TOTAL_TOKENS": "2"}.items():
        monkeypatch.setenv(name, value)
    with caplog.at_level(logging.INFO, "snug"), package.pipeline(model=model, ram="1000TiB") as generate:
        assert generate("a", **GREEDY)
    assert [record.levelname for record in caplog.records if "is lowered" in record.message] == ["WARNING"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"task": "fill-mask"}, "task 'fill-mask' is not supported"),
        ({"task": "text2text-generation"}, "is a model for 'text-generation'"),
        ({"model": "./no such folder"}, "no such folder"),
        ({"model": object()}, "Hub id or a path"),
        ({"ram": "lots"}, "--ram: 'lots'"),
        ({"rams": "1GiB"}, "Did you mean `ram`"),
        ({"device": "mps"}, "`device`"),
    ],
)
def test_bad_arguments_leave_no_process(model, arguments, words):
    with pytest.raises(package.BadInputError, match=words):
        package.pipeline(**{"model": model} | arguments)
    assert not engines_of(model)
