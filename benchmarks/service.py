"""One `convo serve` process under load, on loopback, with a model that takes 200 ms.

First many runs at once, each with 10 model calls and 9 tool calls, and streamed to a client. Then many short chats, to
see whether memory grows. Then a new server has one session of many turns, to see how the cost of a turn grows.

Usage: python benchmarks/service.py [--at-once 500] [--total 10000] [--turns 500] [--answer 2000] [--against COMMIT]

0 leaves a part out.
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
from side_by_side import report

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))

from model_server import ModelServer, completion, tool_call

CALLS, LATENCY, TOKENS_PER_CALL = 10, 0.2, 110
CHATS_AT_ONCE = 100
MB = 2**20
QUESTION, SENTENCE = "What should be checked after figure {}, and why?", "Check the next figure against its source. "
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


class Talker(ModelServer):
    """Answers at once, with a text that differs each time."""

    def __init__(self, characters):
        super().__init__([])
        self.answer = SENTENCE * (characters // len(SENTENCE))

    async def respond(self, path, raw):
        body = json.loads(raw)
        return completion(body, f"{len(body['messages']) // 2}. {self.answer}TERMINATE")


def environment_for(source, folder):
    ours = {"CONVO_API_TOKENS": TOKEN, "CONVO_HOME": str(folder), "no_proxy": "127.0.0.1", "PYTHONPATH": str(source)}
    return os.environ | ours


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


@asynccontextmanager
async def served(source, model, folder, at_once):
    agents = [
        {"name": "assistant", "tools": "tools.py:double"},
        {"name": "user", "type": "user_proxy", "runs_code": False},
    ]
    (folder / "tools.py").write_text(TOOL)
    team = folder / "team.json"
    # The default allows 5 s to connect, and on a busy machine the server may not get its turn within that.
    team.write_text(json.dumps({"model": model.config(), "agents": agents}))
    options = f"--port 0 --max-runs {max(at_once, CHATS_AT_ONCE)} --requests-per-minute 1000000".split()
    child = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        "convo",
        "serve",
        "--team",
        team,
        *options,
        cwd=folder,
        env=environment_for(source, folder),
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


async def long_session(port, turns):
    """Each answer starts with its turn's number, which the model can tell only from a whole history."""
    outcomes = []
    for turn in turns:
        reply = json.loads(await request(port, "/chat", {"message": QUESTION.format(turn), "session_id": "long"}))
        outcomes.append(reply.get("response", "").startswith(f"{turn}. "))
    return outcomes


async def measured(title, server, work, figures):
    """Prints a row, and counts the runs that failed. Returns the CPU milliseconds of a run, and the most MB."""
    began, cpu, peak = time.perf_counter(), cpu_seconds(server), 0
    task = asyncio.ensure_future(work)
    while not task.done():
        peak = max(peak, server.memory_info().rss)
        await asyncio.wait([task], timeout=0.1)
    seconds, cpu, outcomes = time.perf_counter() - began, cpu_seconds(server) - cpu, task.result()
    print(
        f"{title:>24}: {outcomes.count(False)} failed, {seconds:.1f} s, {len(outcomes) / seconds:.1f} runs/s, "
        f"CPU {cpu:.1f} s ({cpu * 1000 / len(outcomes):.1f} ms a run), peak {peak / MB:.0f} MB, "
        f"now {server.memory_info().rss / MB:.1f} MB, load {psutil.getloadavg()[0]:.1f}",
        flush=True,
    )
    figures["failed"] += outcomes.count(False)
    return cpu * 1000 / len(outcomes), peak / MB


async def many_sessions(source, folder, figures, at_once, total):
    model = Model(at_once)
    async with await model.listen(), served(source, model, folder, at_once) as (server, port):
        if at_once:
            runs = asyncio.gather(*(long_run(port) for _ in range(at_once)))
            found = await measured(f"{at_once} runs of {CALLS} calls", server, runs, figures)
            figures["Streamed run, CPU ms"], figures["Streamed runs, peak MB"] = found
        step = total // 10
        for done in range(step, total + 1, step) if step else ():
            found = await measured(f"to {done} chats of 1 call", server, short_chats(port, step), figures)
            figures["Short chat, CPU ms"], figures["Short chats, peak MB"] = found


async def one_session(source, folder, figures, turns, answer):
    """A turn is too short for the CPU clock, so its cost is the mean of the turns around it."""
    model, early, around = Talker(answer), turns // 10, max(turns // 20, 1)
    ends = [0, max(early - around, 0), early + around, turns - around, turns + around]
    async with await model.listen(), served(source, model, folder, 1) as (server, port):
        found = [
            await measured(f"turns {done + 1} to {end}", server, long_session(port, range(done + 1, end + 1)), figures)
            for done, end in itertools.pairwise(ends)
        ]
    (first, _), (last, _) = found[1], found[3]
    disk = sum(path.stat().st_size for path in (folder / "service").rglob("*") if path.is_file()) / MB
    print(f"Turn {turns} costs {last / first:.1f} times turn {early}. The session takes {disk:.1f} MB on disk.")
    figures[f"Turn {early}, CPU ms"], figures[f"Turn {turns}, CPU ms"] = first, last
    figures["Long session, peak MB"], figures["Long session, MB on disk"] = max(peak for _, peak in found), disk


def measure(source, at_once, total, turns, answer):
    figures = {"failed": 0}
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        if at_once or total:
            asyncio.run(many_sessions(source, Path(first), figures, at_once, total))
        if turns:
            asyncio.run(one_session(source, Path(second), figures, max(turns, 20), answer))
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--at-once", type=int, default=500)
    parser.add_argument("--total", type=int, default=10_000)
    parser.add_argument("--turns", type=int, default=500)
    parser.add_argument("--answer", type=int, default=2000, help="the characters of each answer in that session")
    parser.add_argument("--against", metavar="COMMIT", help="measure this commit too, and give the ratios")
    options = vars(parser.parse_args())
    commit = options.pop("against")
    sys.exit(bool(report(lambda source: measure(source, **options), commit)))
