"""The loaded model, which serves one generation at a time: each already keeps the cores busy."""

import atexit
import queue
import secrets
import signal
import threading
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import ctranslate2

from convo.models._embedded._support import POLL_SECONDS, raise_if_cancelled
from convo.runtime._drive import start_thread
from convo.runtime._errors import ModelError

_SEEDS = 2**32 - 1  # CTranslate2 takes an unsigned int, whose largest value means no seed


class Engine:
    """The model in `folder`, loaded into CTranslate2. A reply ends at any of `end_tokens`."""

    def __init__(self, folder: Path, end_tokens: Sequence[str]) -> None:
        self._generator = ctranslate2.Generator(str(folder))
        self._end_tokens = list(end_tokens)
        self._busy = threading.Lock()
        self._exiting = False
        atexit.register(self._stop_at_exit)

    def stream(
        self, prompt: list[str], *, max_tokens: int, temperature: float, top_p: float | None, seed: int | None
    ) -> Generator[int, None, None]:
        """The ids of the reply's tokens, without the one that ends it. Closing the stream stops the work.

        CTranslate2's own `generate_tokens` cannot be cancelled while it waits, and runs on after Ctrl-C.
        """
        token_ids: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        abandoned = threading.Event()
        greedy = temperature == 0 or top_p == 0
        sampling = {} if greedy else {"sampling_topk": 0, "sampling_temperature": temperature}

        def should_stop() -> bool:
            return abandoned.is_set() or self._exiting

        def on_step(step: Any) -> bool:
            if step.token not in self._end_tokens:
                token_ids.put(step.token_id)
            return should_stop()

        def run() -> None:
            with self._busy:
                if not should_stop():
                    # The seed is global, so an unseeded call has to replace the one before it.
                    ctranslate2.set_random_seed(secrets.randbelow(_SEEDS) if seed is None else seed % _SEEDS)
                    self._generator.generate_batch(
                        [prompt],
                        max_length=max_tokens,
                        end_token=self._end_tokens,
                        include_prompt_in_result=False,
                        callback=on_step,
                        sampling_topp=top_p or 1,
                        **sampling,
                    )

        try:
            job = start_thread(run)
            job.add_done_callback(lambda _: token_ids.put(None))
            while (token_id := _next_token_id(token_ids)) is not None:
                yield token_id
        finally:
            abandoned.set()
        if error := job.exception():
            raise ModelError(f"The embedded model failed: {error}") from error
        if self._exiting:
            raise ModelError("The embedded model stopped because the program is exiting.")

    def _stop_at_exit(self) -> None:
        """Wait for native code to return, since it aborts the process if it calls into a Python that is gone."""
        self._exiting = True
        if self._busy.locked():
            # Reading a long prompt is one step that nothing can stop, so let another Ctrl-C end the process outright.
            previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
            with self._busy:
                signal.signal(signal.SIGINT, previous or signal.SIG_DFL)
        # A native thread lets go of the callback just after a call returns. Destroying the generator joins that thread.
        del self._generator


def _next_token_id(token_ids: queue.SimpleQueue[int | None]) -> int | None:
    while True:
        raise_if_cancelled()
        try:
            return token_ids.get(timeout=POLL_SECONDS)
        except queue.Empty:
            continue
