"""Many prompts at once, with their results in order."""

import collections
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from snug._errors import BadInputError, EngineError, EngineStoppedError

Answer = TypeVar("Answer")

# These wait in the engine's queue, so a sequence that ends is replaced in the very next pass.
_MOST_QUEUED = 32
# For each that runs, so many results may wait behind a long answer before the engine is left idle.
_HELD_PER_SEQUENCE = 256


def answer_each(
    answer: Callable[[Any, threading.Event], Answer],
    prompts: Iterable[Any],
    concurrency: int,
    returns_exceptions: bool,
) -> Iterator[Answer | BadInputError | EngineError]:
    """`answer` gets a prompt, and an event that is set once its result is no longer wanted."""
    width = concurrency + min(concurrency, _MOST_QUEUED)
    workers = ThreadPoolExecutor(width)
    unwanted = threading.Event()
    free_workers = threading.Semaphore(width)
    pending: collections.deque[Future[Answer | BadInputError | EngineError]] = collections.deque()

    def attempt(index: int, prompt: Any) -> Answer | BadInputError | EngineError:
        try:
            return answer(prompt, unwanted)
        except EngineStoppedError:
            raise  # No fault of this item's.
        except (BadInputError, EngineError) as error:
            error.index = index
            error.args = (f"item {index}: {error}",)
            if returns_exceptions:
                return error
            raise

    try:
        for index, prompt in enumerate(prompts):
            pending.append(workers.submit(attempt, index, prompt))
            pending[-1].add_done_callback(lambda _: free_workers.release())
            free_workers.acquire()
            while pending and (pending[0].done() or len(pending) >= _HELD_PER_SEQUENCE * concurrency):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        unwanted.set()
        workers.shutdown(wait=False, cancel_futures=True)
