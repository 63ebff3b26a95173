import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time

import httpx2
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import HTMLResponse

from convo.service import create_app

ALICE, BOB = "alice-0123456789abcdef", "bob-0123456789abcdefgh"


def until(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Client(httpx2.Client):
    until = staticmethod(until)

    def __init__(self, url, token=ALICE):
        super().__init__(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=90)
        self.url, self.token = url, token

    def as_other(self):
        return Client(self.url, BOB)

    def chat(self, message, **fields):
        return self.post("/chat", json={"message": message, **fields})

    def start(self, message="Go.", **fields):
        response = self.post("/runs", json={"message": message, **fields})
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def run(self, run_id):
        return self.get(f"/runs/{run_id}").json()

    def stopped(self, run_id):
        return until(lambda: (run := self.run(run_id))["status"] not in ("queued", "running") and run)

    def answer(self, run_id, text, **fields):
        return self.post(f"/runs/{run_id}/input", json={"text": text, **fields})

    def follow(self, run_id, after=0):
        with self.stream("GET", f"/runs/{run_id}/events", headers={"Last-Event-ID": str(after)}) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            fields = {}
            for line in response.iter_lines():
                name, _, fields[line.partition(": ")[0]] = line.partition(": ")
                if name == "data":
                    yield {"id": int(fields["id"]), "event": fields["event"], **json.loads(fields["data"])}

    def said(self, run_id):
        return [event["content"] for event in self.follow(run_id) if event["type"] == "message"]


@pytest.fixture(autouse=True)
def no_docker(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")
    monkeypatch.setenv("CONVO_API_TOKENS", f"{ALICE}, {BOB}")


@pytest.fixture
def app():
    """`app(factory, **options)` serves on loopback, from a thread. Calling it again is a restart.

    With `mount_at`, the service is under that prefix in an app of the user's, which has `host_options(service)`.
    """
    with contextlib.ExitStack() as running:

        def start(factory, *, mount_at="", host_options=lambda service: {}, **options):
            running.close()
            listener = running.enter_context(socket.create_server(("127.0.0.1", 0)))
            made = create_app(factory, **{"allow_unisolated": True, **options})
            if mount_at:
                service, made = made, FastAPI(**host_options(made))
                made.get("/", response_class=HTMLResponse)(lambda: "<title>The user's own</title>")
                made.mount(mount_at, service)
            server = uvicorn.Server(uvicorn.Config(made, log_config=None, timeout_graceful_shutdown=1))
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            running.callback(thread.join)
            running.callback(setattr, server, "should_exit", True)
            until(lambda: server.started or not thread.is_alive())
            assert server.started
            return running.enter_context(Client(f"http://127.0.0.1:{listener.getsockname()[1]}{mount_at}"))

        yield start


@pytest.fixture
def process(tmp_path):
    """`process(*options)` runs the real command. Its client has the `.process`, and `.log()`."""
    with contextlib.ExitStack() as running:

        def start(*options, **environment):
            log = tmp_path / f"serve-{time.monotonic_ns()}.log"
            with log.open("w") as output:
                words = [sys.executable, "-m", "convo", "serve", "--port", "0", *map(str, options)]
                child = subprocess.Popen(words, stdout=output, stderr=output, env=os.environ | environment)
            running.callback(child.wait)
            running.callback(child.kill)
            until(lambda: "Serving on" in log.read_text() or child.poll() is not None)
            address = re.search(r"http://\S+", log.read_text())
            assert address, log.read_text()
            made = re.search(r"was made: (\S+)", log.read_text())
            client = running.enter_context(Client(address[0], made[1] if made else ALICE))
            client.process, client.log = child, log.read_text
            return client

        yield start
