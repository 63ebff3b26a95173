"""A real Redis and a real Temporal server, from PATH, on free loopback ports."""

import importlib.util
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

from needs import needs

PASSWORD = "hunter2"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def until(condition, seconds=180):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A program that is killed when its `with` ends. What it prints goes to a file."""

    def __init__(self, command, log, **options):
        self.command, self.log, self.options = [str(each) for each in command], log, options

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("ab") as log:
            self.earlier = log.tell()
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self.options
            )
        try:
            until(lambda: self.process.poll() is not None or self.is_ready())
            assert self.process.poll() is None, self.output()
        except BaseException:
            self.kill()
            raise

    def is_ready(self):
        return True

    def output(self):
        return self.log.read_bytes()[self.earlier :].decode()

    def kill(self):
        self.process.kill()
        self.process.wait()


def _require(program, library):
    needs(program, None if shutil.which(program) else f"put {program} on PATH")
    needs(library, None if importlib.util.find_spec(library) else "install the cluster extra")


class RedisServer(Process):
    def __init__(self, folder, fsync="no"):
        _require("redis-server", "redis")
        (self.port,) = free_ports(1)
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        where = ["--bind", "127.0.0.1", "--port", self.port, "--requirepass", PASSWORD, "--dir", folder]
        keeping = ["--save", "", "--appendonly", "yes", "--appendfsync", fsync]
        super().__init__(["redis-server", *where, *keeping], folder / "redis.log")

    def is_ready(self):
        return "Ready to accept connections" in self.output()

    def client(self):
        import redis

        return redis.Redis.from_url(self.url)


class TemporalServer(Process):
    def __init__(self, folder):
        _require("temporal", "temporalio")
        self.port, http, metrics = free_ports(3)
        self.address = f"127.0.0.1:{self.port}"
        ports = ["--port", self.port, "--http-port", http, "--metrics-port", metrics]
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", *ports]
        super().__init__(command, folder / "temporal.log")

    def is_ready(self):
        return "Metrics:" in self.output()  # the last line of its greeting


class Convo(Process):
    """`convo serve` or `convo worker`."""

    def __init__(self, arguments, log, **options):
        super().__init__([sys.executable, "-m", "convo", *arguments], log, **options)

    def is_ready(self):
        return re.search(r"(Serving on|Working for) .*\n", self.output())

    @property
    def url(self):
        return re.search(r"Serving on (\S+)", self.output())[1]
