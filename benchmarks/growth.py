"""Prints the CPU time of each workload at one size and at ten times that size. Linear growth is a ratio of 10.

    python benchmarks/growth.py [--runs N] [WORKLOAD ...]

Figures are the least of N runs. To measure another checkout, put it on PYTHONPATH: if it has no pattern groups, their
workloads are left out.
"""

import argparse
import asyncio
import contextlib
import gc
import io
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import psutil

import convo
from convo.testing import ScriptedModel

SUMMARY = "The figures for this region are checked, and they agree with the ledger."
CALL_SECONDS = 0.005
TEAMS = itertools.count(100)

# A workload takes a size, and yields the job to measure.


def agent(name, **options):
    return convo.ConversableAgent(name, **{"human_input_mode": "NEVER", "llm_config": False, **options})


def team(size, **options):
    """Agents whose names no earlier run has used, so that nothing about them is cached."""
    prefix = f"team{next(TEAMS)}_analyst"
    return [agent(f"{prefix}_{number}", **options) for number in range(size)]


def choosing(agents, answer, times):
    group = convo.GroupChat(agents, [{"role": "user", "content": "Go."}])
    manager = convo.GroupChatManager(group, llm_config=ScriptedModel(lambda request: answer).llm_config)
    return lambda: [group.select_speaker(agents[0], manager) for _ in range(times)]


def selection(size):
    """Ten choices of a speaker among `size` agents, by a model that names nobody in its three tries."""
    yield choosing(team(size), "I cannot tell from what has been said so far who should speak next.", 10)


def selection_of_many(size):
    """One choice, by a model that names everyone, in another case."""
    agents = team(size)
    yield choosing(agents, "One of " + ", ".join(each.name.upper() for each in agents), 1)


def slow_agents(size):
    model = ScriptedModel(lambda request: time.sleep(CALL_SECONDS) or "Done.")
    return team(size, llm_config=model.config | {"max_tokens": 10**6})  # so large that the calls go one at a time


def budget_tasks(size):
    agents = slow_agents(size)

    async def ask_all():
        with convo.budget(tokens=10**6):
            await asyncio.gather(*(each.a_generate_reply([{"role": "user", "content": "Go."}]) for each in agents))

    yield lambda: asyncio.run(ask_all())


def budget_threads(size):
    agents = slow_agents(size)

    def ask_all():
        with convo.budget(tokens=10**6), ThreadPoolExecutor(size) as pool:
            list(pool.map(lambda each: each.generate_reply([{"role": "user", "content": "Go."}]), agents))

    yield ask_all


def budget_in_flight(size, around=contextlib.nullcontext):
    """Under a budget with room for all, `size` calls are in flight at once."""
    together = threading.Barrier(size)
    model = ScriptedModel(lambda request: str(len(model.requests) > 1 and together.wait()))
    agents, messages = team(size, llm_config=model.llm_config), [{"role": "user", "content": "Go."}]

    def ask_all():
        with around(), convo.budget(tokens=10**9), ThreadPoolExecutor(size) as pool:
            agents[0].generate_reply(messages)
            list(pool.map(lambda each: each.generate_reply(messages), agents))

    yield ask_all


def budget_durable(size):
    """The same in a durable run, whose records say what the calls in flight may cost."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, CONVO_HOME=folder):
        yield from budget_in_flight(size, partial(convo.durable, "growth"))


def chat_queue(size):
    """Chat k opens with k summaries, so the text of the openings grows with the square of `size`."""
    chat = {"sender": agent("user"), "recipient": agent("analyst", default_auto_reply=SUMMARY), "max_turns": 1}
    return [chat | {"message": f"Check region {number}.", "silent": True} for number in range(size)]


def carryover(size):
    yield partial(convo.initiate_chats, chat_queue(size))


def carryover_async(size):
    queue = [chat | {"chat_id": at, "prerequisites": list(range(at))} for at, chat in enumerate(chat_queue(size))]

    async def wait_as_for_a_model(recipient, messages, sender, config):
        await asyncio.sleep(0)
        return False, None

    queue[0]["recipient"].register_reply(convo.Agent, wait_as_for_a_model)
    yield lambda: asyncio.run(queue[0]["sender"].a_initiate_chats(queue))


def carryover_floor(size):
    """The same openings, made with no framework."""
    summaries = [SUMMARY] * size
    yield lambda: ["Check a region.\nContext: \n" + "\n".join(summaries[:number]) for number in range(size)]


@contextlib.contextmanager
def streaming_model(deltas):
    """The config of a server that answers each request with these deltas."""
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    body = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield {"model": "gpt-4o", "api_key": "sk-test", "base_url": f"http://127.0.0.1:{server.server_port}/v1"}
        finally:
            server.shutdown()


def streamed(deltas):
    with streaming_model(deltas) as config:
        asked = agent("assistant", llm_config=config | {"stream": True})
        yield partial(asked.generate_reply, [{"role": "user", "content": "Go."}])


def stream_json(size):
    """`size` pieces of four characters, with no space among them."""
    yield from streamed([{"content": "123,"}] * size)


def stream_reasoning(size):
    yield from streamed([{"content": text} for text in ["<think>", *["123,"] * size, "</think>", "Done."]])


def stream_arguments(size):
    """A server that repeats the call's id and name in every piece."""
    pieces = ['{"rows":[', *["123,"] * size, "0]}"]
    calls = ({"index": 0, "id": "a", "function": {"name": "save", "arguments": text}} for text in pieces)
    yield from streamed([{"tool_calls": [call]} for call in calls])


def served_json(size):
    """As `stream_json`, as a run of `convo serve` whose events are read. The server's time is counted."""
    deltas = [*[{"content": "123,"}] * size, {"content": " TERMINATE"}]
    with streaming_model(deltas) as config, tempfile.TemporaryDirectory() as folder:
        agents = [{"name": "assistant"}, {"name": "user", "type": "user_proxy", "runs_code": False}]
        Path(folder, "team.json").write_text(json.dumps({"model": config, "agents": agents}))
        command = [sys.executable, "-m", "convo", "serve", "--team", "team.json", "--port", "0"]
        environment = os.environ | {"CONVO_API_TOKENS": "token", "CONVO_HOME": folder}
        with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = next(found[1] for line in server.stderr if (found := re.search(r"Serving on (\S+)", line)))
                served_run(url)  # the first one imports
                yield partial(served_run, url)
            finally:
                server.kill()


def served_run(url):
    def request(path, data=None):
        headers = {"Authorization": "Bearer token", "Content-Type": "application/json"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(url + path, data, headers)) as response:
            return response.read()

    run = json.loads(request("/runs", b'{"message": "Go.", "stream": true}'))
    if b'"finished"' not in request(f"/runs/{run['id']}/events"):
        raise SystemExit("A served run failed.")


def transitions(size):
    """A group in which each agent is barred from following ten others, and a choice after each of twenty."""
    agents = team(size)
    barred = {each: agents[at : at + 10] for at, each in enumerate(agents)}
    graph = {"allowed_or_disallowed_speaker_transitions": barred, "speaker_transitions_type": "disallowed"}

    def build_and_choose():
        group = convo.GroupChat(agents, [], speaker_selection_method="round_robin", **graph)
        return [group.select_speaker(each, None) for each in agents[:20]]

    yield build_and_choose


def handoffs(size):
    """Ten rounds of a pattern in which every agent has a handoff, and hands on to the next."""
    from convo.agentchat.group import AgentTarget, OnCondition
    from convo.agentchat.group.patterns import DefaultPattern

    agents = team(size, llm_config=ScriptedModel(lambda request: "Done.").llm_config)
    for each, following in zip(agents, [*agents[1:], agents[0]], strict=True):
        each.handoffs.add_llm_condition(OnCondition(target=AgentTarget(following), condition="It is theirs."))
        each.handoffs.set_after_work(AgentTarget(following))
    yield lambda: agent("user").initiate_chat(DefaultPattern(agents[0], agents).manager(10), message="Go.")


def pattern_managers(size):
    """`size` chats, each with a new manager of one pattern."""
    from convo.agentchat.group.patterns import DefaultPattern

    agents = team(5, default_auto_reply="Done.")
    pattern = DefaultPattern(agents[0], agents)
    yield lambda: [agent("user").initiate_chat(pattern.manager(), message="Go.").summary for _ in range(size)]


def tools(size):
    """Registering `size` tools, and one call that offers them."""

    def look_up(key: str) -> str:
        return key

    def register_and_ask():
        caller, executor = agent("caller", llm_config=ScriptedModel(["Done."]).llm_config), agent("executor")
        for number in range(size):
            convo.register_function(look_up, caller=caller, executor=executor, name=f"f{number}", description="Find.")
        executor.initiate_chat(caller, message="Go.", max_turns=1)

    yield register_and_ask


WORKLOADS = {
    selection: 100,
    selection_of_many: 30,
    budget_tasks: 30,
    budget_threads: 30,
    budget_in_flight: 30,
    budget_durable: 30,
    carryover: 100,
    carryover_async: 100,
    carryover_floor: 100,
    stream_json: 1600,
    stream_reasoning: 1600,
    stream_arguments: 1600,
    served_json: 1600,
    transitions: 100,
    tools: 100,
    **({handoffs: 100, pattern_managers: 100} if hasattr(convo, "ContextVariables") else {}),
}


def cpu_seconds():
    """Of this process, and of any server that it has started."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def measure(workload, size):
    with contextlib.contextmanager(workload)(size) as job, contextlib.redirect_stdout(io.StringIO()):
        gc.collect()
        began = cpu_seconds()
        job()
        return cpu_seconds() - began


def main():
    by_name = {workload.__name__: workload for workload in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(by_name))
    parser.add_argument("--runs", type=int, default=1)
    options = parser.parse_intermixed_args()
    if unknown := set(options.workloads) - by_name.keys():
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    print("| Workload | n | CPU at n | CPU at 10 n | Ratio |\n|---|---|---|---|---|")
    for name in options.workloads or by_name:
        workload = by_name[name]
        size = WORKLOADS[workload]
        measure(workload, size)  # for its imports
        small, large = (min(measure(workload, each) for _ in range(options.runs)) for each in (size, 10 * size))
        print(f"| {name} | {size} | {small * 1000:.1f} ms | {large * 1000:.1f} ms | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
