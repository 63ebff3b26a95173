"""A replica with one worker and then two, on loopback, with a model that takes 200 ms.

Each gets runs of 10 calls, streamed to a client. Then come many short chats, to see whether memory grows.
It starts its own Redis (appendfsync always) and Temporal development server: both programs must be on PATH.

Usage: python benchmarks/cluster.py [--runs 200] [--max-runs 100] [--total 10000] [--against COMMIT]
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from side_by_side import report

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))

from service import CALLS, MB, Model, cpu_seconds, environment_for, long_run, short_chats

from cluster_servers import Convo, RedisServer, TemporalServer


async def measured(title, work, programs, redis, figures):
    """Prints a row, and counts the runs that failed. Returns the CPU milliseconds that the workers spent on a run."""
    processes = {name: psutil.Process(program.process.pid) for name, program in programs.items()}
    cpu, began = {name: cpu_seconds(each) for name, each in processes.items()}, time.perf_counter()
    stored = redis.info()["used_memory"]
    outcomes = await work
    seconds, count = time.perf_counter() - began, len(outcomes)
    print(
        f"{title}: {outcomes.count(False)} of {count} failed, {count / seconds:.1f} runs/s, "
        f"{(redis.info()['used_memory'] - stored) / count / 1024:.1f} KB a run in Redis, "
        f"load {psutil.getloadavg()[0]:.1f}"
    )
    spent = {name: (cpu_seconds(each) - cpu[name]) * 1000 / count for name, each in processes.items()}
    for name, each in processes.items():
        print(f"{name:>12}: CPU {spent[name]:.0f} ms a run, {each.memory_info().rss / MB:.1f} MB", flush=True)
    figures["failed"] += outcomes.count(False)
    return sum(spent[name] for name in spent if name.startswith("worker"))


async def main(source, folder, stack, runs, max_runs, total):
    model = Model(at_once=1)
    stack.callback((await model.listen()).close)
    user = {"name": "user", "type": "user_proxy", "runs_code": False, "human_input_mode": "never"}
    team = {"model": model.config(), "agents": [{"name": "assistant"}, user], "limits": {"max_turns": CALLS}}
    (folder / "team.json").write_text(json.dumps(team))
    redis, temporal = stack.enter_context(RedisServer(folder, "always")), stack.enter_context(TemporalServer(folder))
    programs, client = {"Redis": redis, "Temporal": temporal}, redis.client()
    env = environment_for(source, folder) | {"CONVO_TEMPORAL": temporal.address, "CONVO_REDIS_URL": redis.url}

    def start(name, *arguments):
        program = Convo([*arguments, "--team", folder / "team.json"], folder / f"{name}.log", env=env, cwd=folder)
        programs[name] = stack.enter_context(program)
        stack.callback(lambda: sys.stderr.write(program.output().partition("\n")[2]))  # its warnings, if any

    start("replica", "serve", "--port", 0, "--max-runs", 10**6, "--requests-per-minute", 10**6)
    port, figures = int(programs["replica"].url.rpartition(":")[2]), {"failed": 0}
    for workers in (1, 2):
        start(f"worker {workers}", "worker", "--max-runs", max_runs)
        await short_chats(port, 10)  # so that what is loaded on first use is not timed
        work = asyncio.gather(*(long_run(port) for _ in range(runs)))
        title = f"{workers} worker(s), runs of {CALLS} calls"
        figures[f"{title}, workers' CPU ms"] = await measured(title, work, programs, client, figures)
    step = total // 5
    for done in range(step, total + 1, step) if step else ():
        spent = await measured(f"to {done} chats of 1 call", short_chats(port, step), programs, client, figures)
        figures["Short chat, workers' CPU ms"] = spent
    return figures


def measure(source, **options):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as started:
        return asyncio.run(main(source, Path(scratch), started, **options))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--max-runs", type=int, default=100, help="for each worker")
    parser.add_argument("--total", type=int, default=10_000)
    parser.add_argument("--against", metavar="COMMIT", help="measure this commit too, and give the ratios")
    options = vars(parser.parse_args())
    commit = options.pop("against")
    sys.exit(bool(report(lambda source: measure(source, **options), commit)))
