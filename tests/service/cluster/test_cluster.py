"""Real replicas and workers, as processes, on a real Temporal and a real Redis. Only the model is scripted."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import httpx2 as httpx
import psutil
import pytest
import yaml

from cast import fenced
from cluster_servers import PASSWORD, Convo, RedisServer, free_ports, until
from convo.journal._redis import RedisStore, Server
from convo.service._guard import Tokens
from convo.service._records import RunRecord
from help_desk import DESK, refunded, staff, write_desk
from model_server import tool_call
from needs import needs

pytestmark = pytest.mark.xdist_group("cluster")  # or every worker would start a Temporal

TOKEN = "a-token-for-the-tests"
TOOLS = Path(__file__).with_name("team_tools.py")


def model(request):
    """The task `double 7` doubles 7 three times with that tool, `run CODE` runs code, and others count the turns."""
    messages = request["messages"]
    tasks = [message["content"] for message in messages if message["role"] == "user"]
    verb, _, rest = tasks[0].partition(" ")
    if verb == "run":
        return fenced(rest) if len(tasks) == 1 else f"{tasks[-1]} TERMINATE"
    if not verb.startswith("double"):
        return f"Turn {len(tasks)}. TERMINATE"
    results = [int(rest), *(int(message["content"]) for message in messages if message["role"] == "tool")]
    if len(results) > 3:
        return f"{results[-1]} TERMINATE"
    return tool_call(verb, job=int(rest), step=len(results), number=results[-1])


class Api(httpx.Client):
    def __init__(self, replica):
        super().__init__(base_url=replica.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=120)

    def start(self, message, **options):
        return self.post("/runs", json={"message": message, **options}).raise_for_status().json()["id"]

    def stopped(self, run):
        def view():
            found = self.get(f"/runs/{run}").json()
            return found["status"] not in ("queued", "running") and found

        return until(view)

    def answer_of(self, run):
        view = self.stopped(run)
        assert view["status"] == "finished", view
        return view["result"]["response"]

    def events(self, run, kind):
        lines = self.get(f"/runs/{run}/events").text.splitlines()
        events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
        return [event for event in events if event["type"] == kind]


class Cluster:
    def __init__(self, stack, temporal, redis_url, config):
        self.stack, self.temporal, self.redis_url, self.config = stack, temporal, redis_url, config
        self.processes = []
        self.describe_team(runs_code=False)

    def describe_team(self, *, runs_code):
        tools = [f"{TOOLS}:double", f"{TOOLS}:double_once"]
        agents = [{"name": "helper", "tools": tools}, {"name": "user", "type": "user_proxy", "runs_code": runs_code}]
        Path("team.json").write_text(json.dumps({"model": self.config, "agents": agents}))

    def start(self, *arguments):
        shared = ["--team", "team.json", "--temporal", self.temporal.address, "--redis", self.redis_url]
        self.processes.append(Convo([*arguments, *shared], Path(f"{len(self.processes)}.log").absolute()))
        return self.stack.enter_context(self.processes[-1])

    def replica(self):
        replica = self.start("serve", "--port", 0)
        return replica, self.stack.enter_context(Api(replica))

    def worker(self, *arguments):
        return self.start("worker", *arguments)

    def workflow(self, run):
        from temporalio.client import Client

        async def fetch():
            handle = (await Client.connect(self.temporal.address)).get_workflow_handle(run)
            return (await handle.describe()).status.name, await handle.fetch_history()

        return asyncio.run(fetch())


@pytest.fixture
def cluster(temporal, redis_url, serve, monkeypatch):
    monkeypatch.setenv("CONVO_API_TOKENS", TOKEN)
    monkeypatch.setenv("CONVO_LEASE_SECONDS", "4")
    with ExitStack() as stack:
        yield (cluster := Cluster(stack, temporal, redis_url, serve(model).config()))
    for process in cluster.processes:
        print(output := process.log.read_text())
        assert PASSWORD not in output and "Traceback" not in output


def test_a_handoff_its_context_and_an_approval_pass_to_another_worker(cluster, serve):
    server = serve(staff)
    write_desk()
    Path("team.json").write_text(json.dumps(yaml.safe_load(DESK) | {"model": server.config()}))
    (_, api), first = cluster.replica(), cluster.worker()
    assert api.answer_of(api.start("Hello", session_id="s")) == "billing at A {b} C after 0"
    question = api.stopped(run := api.start("Refund 7", session_id="s"))["question"]
    first.process.terminate()
    first.process.wait()
    cluster.worker()
    api.post(f"/runs/{run}/input", json={"text": question["approving_text"]}).raise_for_status()
    assert api.stopped(run)["result"]["output"] == {"said": "billing at A {b} C after 1", "urgent": False}
    assert (api.answer_of(api.start("And now?", session_id="s")), refunded()) == ("billing at A {b} C after 1", ["7"])
    assert sum(request["messages"][0]["content"].startswith("triage") for request in server.requests) == 1


def calls(step):
    """(job, process) for each call that has begun."""
    rows = [tuple(map(int, line.split())) for line in Path("calls").read_text().splitlines()]
    return [(job, pid) for job, at, pid in rows if at == step]


def hold(step):
    Path("calls").touch()
    (path := Path(f"hold-{step}")).touch()
    return path.unlink


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_fifty_runs_finish_when_one_of_two_workers_is_lost(cluster, fate):
    (_, api), victim = cluster.replica(), cluster.worker("--max-runs", 25)
    release_second, release_third = hold(2), hold(3)
    runs = [api.start(f"double {job}") for job in range(25)]
    until(lambda: len(calls(2)) == 25)
    survivor = cluster.worker()
    runs += [api.start(f"double {job}") for job in range(25, 50)]
    until(lambda: len(calls(2)) == 50)

    victim.process.send_signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
    release_second()
    until(lambda: len(calls(3)) == 50)
    if fate == "frozen":  # it wakes in the middle of 25 tools, whose runs are under way elsewhere
        journals = RedisStore(Server(cluster.redis_url))
        before = [journals.read(run) for run in runs]
        victim.process.send_signal(signal.SIGCONT)
        victim.process.terminate()
        assert victim.process.wait(60) == 0  # which it does only once it has let go of them all
        assert [journals.read(run) for run in runs] == before
    release_third()

    assert [api.answer_of(run) for run in runs] == [str(8 * job) for job in range(50)]
    old, new = victim.process.pid, survivor.process.pid
    assert sorted(calls(1)) == [(job, old if job < 25 else new) for job in range(50)]
    assert Counter(calls(2)) == Counter([(job, old) for job in range(25)] + [(job, new) for job in range(50)])
    assert sorted(calls(3)) == [(job, new) for job in range(50)]
    for job, run in enumerate(runs):
        assert [int(event["output"]) for event in api.events(run, "step_finished")] == [2 * job, 4 * job, 8 * job]


def test_an_approval_is_answered_through_another_replica_after_a_restart_of_everything(cluster, tmp_path):
    redis = cluster.stack.enter_context(RedisServer(tmp_path, fsync="always"))
    cluster.redis_url = redis.url
    (replica, api), worker = cluster.replica(), cluster.worker("--max-runs", 1)
    Path("calls").touch()
    run = api.start("double 5", approve=True)
    question = api.stopped(run)["question"]
    assert question["kind"] == "input" and calls(1) == []
    assert api.answer_of(api.start("Hello.")) == "Turn 1."  # on the worker's only place
    until(lambda: cluster.workflow(run)[0] == "COMPLETED")

    for process in (replica, worker, redis):
        process.kill()
    redis.start()
    (_, other), _ = cluster.replica(), cluster.worker()
    assert other.stopped(run)["question"] == question
    for step in (1, 2, 3):
        assert other.stopped(run)["status"] == "waiting" and calls(step) == []
        other.post(f"/runs/{run}/input", json={"text": ""}).raise_for_status()
    assert other.answer_of(run) == "40" and [len(calls(step)) for step in (1, 2, 3)] == [1, 1, 1]


def test_a_tool_that_is_not_idempotent_is_in_doubt_after_a_kill_and_is_waited_for_at_a_stop(cluster):
    (_, api), worker, release = cluster.replica(), cluster.worker(), hold(1)
    run = api.start("double_once 5")
    until(lambda: calls(1))
    worker.kill()
    worker = cluster.worker()
    assert api.stopped(run)["status"] == "in_doubt" and len(calls(1)) == 1
    api.post(f"/runs/{run}/input", json={"text": "retry"}).raise_for_status()
    until(lambda: len(calls(1)) == 2)
    worker.process.terminate()
    release()
    assert worker.process.wait(60) == 0 and api.answer_of(run) == "40"


def test_a_stopping_worker_hands_over_what_outlasts_its_grace(cluster):
    (_, api), worker, release = cluster.replica(), cluster.worker("--grace", 0), hold(2)
    run = api.start("double 5")
    until(lambda: calls(2))
    worker.process.terminate()
    assert worker.process.wait(60) == 0 and not RedisStore(Server(cluster.redis_url)).is_open(run)
    release()
    cluster.worker()
    assert api.answer_of(run) == "40" and len(calls(1)) == 1


def test_code_cannot_reach_redis_shares_its_files_and_is_stopped_by_a_cancel(cluster, redis_server, monkeypatch):
    from convo.coding._sandbox import sandbox_problem

    needs("the sandbox", sandbox_problem())
    monkeypatch.delenv("AUTOGEN_USE_DOCKER")
    cluster.describe_team(runs_code=True)
    (_, api), (_, other), worker = cluster.replica(), cluster.replica(), cluster.worker()
    reach = f"socket.socket().connect_ex(('127.0.0.1', {redis_server.port}))"
    run = api.start(f"run import socket; print('reached:', {reach} == 0, file=open('out.txt', 'w'))")
    assert "exitcode: 0" in other.answer_of(run)
    assert other.get(f"/runs/{run}/files/out.txt").text == "reached: False\n"

    run = api.start("run import time; open('began', 'w'); time.sleep(600)")
    until(lambda: api.get(f"/runs/{run}/files/began").is_success)
    code = psutil.Process(worker.process.pid).children(recursive=True)
    other.post(f"/runs/{run}/cancel").raise_for_status()
    assert api.stopped(run)["status"] == "cancelled"
    assert code and not psutil.wait_procs(code, timeout=30)[1]


def test_a_run_whose_replica_died_before_telling_temporal_gets_done_and_temporal_sees_only_ids(cluster):
    from convo.service._cluster._records import RedisRecords

    (_, api), _ = cluster.replica(), cluster.worker()
    owner = Tokens([TOKEN]).owner(f"Bearer {TOKEN}")
    runs = [RunRecord(owner=owner, session_id="s", task="A private matter.") for _ in range(2)]
    with closing(Server(cluster.redis_url)) as server:
        for run in runs:
            asyncio.run(RedisRecords(server).add(run, idempotency_key=None, most_active=9))
    assert [api.answer_of(run.id) for run in runs] == ["Turn 1.", "Turn 2."]
    until(lambda: cluster.workflow(runs[0].id)[0] == "COMPLETED")
    history = b"".join(event.SerializeToString() for event in cluster.workflow(runs[0].id)[1].events)
    assert runs[0].id.encode() in history and b"private" not in history and b"Turn" not in history


def test_an_outage_of_temporal_cuts_no_tool_short_and_loses_no_run(cluster, temporal):
    (replica, api), _, release = cluster.replica(), cluster.worker(), hold(1)
    first = api.start("double_once 5")
    until(lambda: calls(1))
    temporal.kill()
    try:
        later = api.start("Hello.")
    finally:
        temporal.start()  # with no memory of any workflow
    assert "when Temporal is back" in replica.output()
    assert api.answer_of(later) == "Turn 1."
    release()
    assert api.answer_of(first) == "40" and len(calls(1)) == 1


def test_an_outage_of_redis_gives_503_and_runs_go_on_after_it(cluster, tmp_path):
    redis = cluster.stack.enter_context(RedisServer(tmp_path, fsync="always"))
    cluster.redis_url = redis.url
    (_, api), worker, release = cluster.replica(), cluster.worker(), hold(2)
    run = api.start("double 5")
    until(lambda: calls(2))
    redis.kill()
    release()
    refused = api.post("/runs", json={"message": "Hello."})
    assert refused.status_code == 503 and str(redis.port) not in refused.text
    until(lambda: "will be tried again" in worker.output())
    redis.start()
    assert api.answer_of(run) == "40" and len(calls(1)) == 1


@pytest.mark.parametrize(
    ("command", "wrong", "problem"),
    [
        ("serve", "redis", "Cannot use Redis at 127.0.0.1:"),
        ("worker", "temporal", "Cannot use Temporal at 127.0.0.1:"),
        ("worker", "password", "the password is missing or wrong"),
        ("worker", "swapped", "as HOST:PORT"),
        ("serve", "half", "--temporal HOST:PORT and --redis URL"),
    ],
)
def test_a_server_that_cannot_be_used_gets_one_line(cluster, command, wrong, problem):
    closed, temporal, redis = f"127.0.0.1:{free_ports(1)[0]}", cluster.temporal.address, cluster.redis_url
    temporal, redis = {
        "redis": (temporal, f"redis://:{PASSWORD}@{closed}"),
        "temporal": (closed, redis),
        "password": (temporal, redis.replace(PASSWORD, f"{PASSWORD}x")),
        "swapped": (redis, redis),
        "half": ("", redis),
    }[wrong]
    port = ["--port", "0"] if command == "serve" else []
    env = os.environ | {"CONVO_TEMPORAL": temporal, "CONVO_REDIS_URL": redis}
    arguments = [sys.executable, "-m", "convo", command, "--team", "team.json", *port]
    ended = subprocess.run(arguments, env=env, capture_output=True, text=True, timeout=120, check=False)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode and problem in line and PASSWORD not in line
