"""What the journal adds to a step, and how its size and the time to resume grow.

    python benchmarks/journal.py

Each step is a call to a model in this process. CPU leaves out the disk sync. It also leaves out the model's provider,
which copies the whole history for each call with or without a journal, and in a long chat would drown the difference
in noise. The time to resume is the least of three.
"""

import os
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import convo
from convo.journal import _store
from convo.models._custom import CustomProvider

REPLY = "The next step is to check the figures again. " * 8


class Constant:
    def create(self, params):
        return REPLY

    def message_retrieval(self, response):
        return [response]

    def cost(self, response):
        return 0

    def get_usage(self, response):
        return {"prompt_tokens": 100, "completion_tokens": 10}


class Stopwatch:
    """This process's CPU time, less that spent in the provider and in syncing."""

    def __init__(self):
        self.left_out, complete = 0, CustomProvider.complete

        async def complete_uncounted(*arguments):
            with self.paused():
                return await complete(*arguments)

        CustomProvider.complete = complete_uncounted
        _store.sync_to_disk = self.paused()(_store.sync_to_disk)

    def __call__(self):
        return time.process_time() - self.left_out

    @contextmanager
    def paused(self):
        before = time.process_time()
        yield
        self.left_out += time.process_time() - before


now = Stopwatch()


def cpu_seconds(scope, chats, steps_each):
    options = {"human_input_mode": "NEVER", "max_consecutive_auto_reply": steps_each}
    user = convo.ConversableAgent("user", default_auto_reply="Go on.", **options)
    helper = convo.ConversableAgent("helper", llm_config={"model": "m", "model_client": Constant()}, **options)
    before = now()
    with scope:
        results = [user.initiate_chat(helper, message="Go.", max_turns=steps_each, silent=True) for _ in range(chats)]
    assert [len(result.chat_history) for result in results] == [2 * steps_each] * chats
    return now() - before


def main():
    cpu_seconds(nullcontext(), 1, 10)
    print("| Steps | Chats | Added CPU per step, ms | Size, MB | Resume, s |\n|---|---|---|---|---|")
    for chats, steps_each in ((10, 100), (100, 100), (1, 1_000), (1, 10_000)):
        with tempfile.TemporaryDirectory() as os.environ["CONVO_HOME"]:
            plain = cpu_seconds(nullcontext(), chats, steps_each)
            recording, *resuming = (cpu_seconds(convo.durable("run"), chats, steps_each) for _ in range(4))
            size = Path(os.environ["CONVO_HOME"], "runs/run/journal.jsonl").stat().st_size
        steps = chats * steps_each
        added = (recording - plain) / steps * 1000
        print(f"| {steps:,} | {chats} | {added:.2f} | {size / 1e6:.1f} | {min(resuming):.2f} |", flush=True)


if __name__ == "__main__":
    main()
