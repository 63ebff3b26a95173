"""One `convo serve` process under load, on loopback, with a model that takes 200 ms.

First many runs at once, each with 10 model calls and 9 tool calls, and streamed to a client. Then many short chats, to
see whether memory grows.

Usage: python benchmarks/service.py [--at-once 500] [--total 10000]
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import secrets
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))

from model_server import ModelServer, completion, tool_call

CALLS, LATENCY, TOKENS_PER_CALL = 10, 0.2, 110
CHATS_AT_ONCE = 100
TOKEN = secrets.token_hex(16)
TOOL = 'async def double(number: int) -> int:\n    "Double a number."\n    return 2 * number\n'


class Model(ModelServer):
    """Its first replies wait until every run has made a call, so that all of them are under way together."""

    def __init__(self, at_once):
        super().__init__([])
        self.missing, self.all_here = at_once, asyncio.Event()

    async def respond(self, path, raw):
        self.missing -= 1
        if self.missing <= 0:
            self.all_here.set()
        await self.all_here.wait()
        await asyncio.sleep(LATENCY)
        body = json.loads(raw)
        results = sum(message["role"] == "tool" for message in body["messages"])
        if body["messages"][1]["content"] == "Work." and results < CALLS - 1:
            return completion(body, tool_call("double", number=results) | {"content": "I will check the next figure."})
        return completion(body, "Done. TERMINATE")


@asynccontextmanager
async def served(model, folder, at_once):
    agents = [
        {"name": "assistant", "tools": "tools.py:double"},
        {"name": "user", "type": "user_proxy", "runs_code": False},
    ]
    (folder / "tools.py").write_text(TOOL)
    team = folder / "team.json"
    # The default allows 5 s to connect, and on a busy machine the server may not get its turn within that.
    team.write_text(json.dumps({"model": model.config(), "agents": agents}))
    options = f"--port 0 --max-runs {max(at_once, CHATS_AT_ONCE)} --requests-per-minute 1000000".split()
    environment = os.environ | {"CONVO_API_TOKENS": TOKEN, "CONVO_HOME": str(folder), "no_proxy": "127.0.0.1"}
    child = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        "convo",
        "serve",
        "--team",
        team,
        *options,
        env=environment,
        stderr=asyncio.subprocess.PIPE,
    )

    async def pass_on_errors():
        async for line in child.stderr:
            sys.stderr.write(line.decode())

    try:
        greeting = (await child.stderr.readline()).decode()
        port = re.search(r"127.0.0.1:(\d+)", greeting) or sys.exit(greeting)
        errors = asyncio.create_task(pass_on_errors())
        yield psutil.Process(child.pid), int(port[1])
        errors.cancel()
    finally:
        if child.returncode is None:
            child.terminate()
        await child.wait()


async def request(port, path, body=None):
    """Bare HTTP/1.0, so that the client takes little of the machine."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    data = json.dumps(body) if body else ""
    headers = f"Authorization: Bearer {TOKEN}\r\nContent-Type: application/json\r\nContent-Length: {len(data)}"
    writer.write(f"{'POST' if body else 'GET'} {path} HTTP/1.0\r\n{headers}\r\n\r\n{data}".encode())
    reply = await reader.read()
    writer.close()
    return reply.partition(b"\r\n\r\n")[2].decode()


async def long_run(port):
    run = json.loads(await request(port, "/runs", {"message": "Work."}))
    events = [json.loads(data) for data in re.findall(r"data: (.+)", await request(port, f"/runs/{run['id']}/events"))]
    tokens = max((event.get("total_tokens", 0) for event in events), default=0)
    return events[-1].get("status") == "finished" and tokens == CALLS * TOKENS_PER_CALL


async def short_chats(port, count):
    numbers = itertools.count()

    async def client():
        replies = []
        while next(numbers) < count:
            replies.append(json.loads(await request(port, "/chat", {"message": "Hello."})).get("response") == "Done.")
        return replies

    return list(itertools.chain(*await asyncio.gather(*(client() for _ in range(CHATS_AT_ONCE)))))


async def measured(title, server, work):
    """Prints a row, and returns how many runs failed."""
    began, cpu, peak = time.perf_counter(), sum(server.cpu_times()[:2]), 0
    task = asyncio.ensure_future(work)
    while not task.done():
        peak = max(peak, server.memory_info().rss)
        await asyncio.wait([task], timeout=0.1)
    seconds, outcomes = time.perf_counter() - began, task.result()
    print(
        f"{title:>24}: {outcomes.count(False)} failed, {seconds:.1f} s, {len(outcomes) / seconds:.1f} runs/s, "
        f"CPU {sum(server.cpu_times()[:2]) - cpu:.1f} s, peak {peak / 2**20:.0f} MB, "
        f"now {server.memory_info().rss / 2**20:.1f} MB, load {psutil.getloadavg()[0]:.1f}",
        flush=True,
    )
    return outcomes.count(False)


async def main(at_once, total):
    model = Model(at_once)
    with tempfile.TemporaryDirectory() as folder:
        async with await model.listen(), served(model, Path(folder), at_once) as (server, port):
            runs = asyncio.gather(*(long_run(port) for _ in range(at_once)))
            failed = await measured(f"{at_once} runs of {CALLS} calls", server, runs)
            step = total // 10
            for done in range(step, total + 1, step) if step else ():
                failed += await measured(f"to {done} chats of 1 call", server, short_chats(port, step))
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-once", type=int, default=500)
    parser.add_argument("--total", type=int, default=10_000)
    sys.exit(bool(asyncio.run(main(**vars(parser.parse_args())))))
