"""What a warm `print(1)` costs in each executor, against the bare thing that it wraps.

Usage: python benchmarks/executors.py [NAME ...]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from convo.coding import CodeBlock, DockerCommandLineCodeExecutor, LocalCommandLineCodeExecutor, SandboxCodeExecutor
from convo.coding._docker import connect, default_image, first_image
from convo.coding.jupyter import JupyterCodeExecutor
from convo.runtime._errors import ConvoError

CODE = "print(1)"
WARM_UP, ROUNDS = 10, 200


@contextmanager
def bare_subprocess(folder):
    (folder / "bare.py").write_text(CODE)
    yield lambda: subprocess.run([sys.executable, "bare.py"], cwd=folder, capture_output=True, text=True).stdout


@contextmanager
def bare_kernel(folder):
    from jupyter_client import KernelManager

    manager = KernelManager(transport="ipc", ip=str(folder / "kernel"))
    manager.start_kernel(cwd=folder, extra_arguments=["--HistoryManager.enabled=False"])
    client = manager.client()

    def round_trip():
        messages = []
        client.execute_interactive(CODE, output_hook=messages.append, allow_stdin=False, timeout=60)
        return "".join(message["content"].get("text", "") for message in messages)

    try:
        client.start_channels()
        client.wait_for_ready(60)
        yield round_trip
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@contextmanager
def bare_docker_exec(folder):
    """Through the SDK, which is quicker than the `docker` command."""
    import docker

    first_image(connect(), [default_image()])
    (folder / "bare.py").write_text(CODE)
    options = {"detach": True, "auto_remove": True, "volumes": [f"{folder}:/workspace"], "working_dir": "/workspace"}
    container = docker.from_env().containers.run(default_image(), ["sleep", "600"], **options)
    try:
        yield lambda: container.exec_run(["python", "bare.py"]).output.decode()
    finally:
        container.kill()


def sandbox_on(back_end, **arguments):
    os.environ["CONVO_SANDBOX"] = back_end
    return SandboxCodeExecutor(**arguments)


# name: (the executor, what it is compared with, the ratio to stay under)
CASES = {
    "local": (LocalCommandLineCodeExecutor, bare_subprocess, 1.15),
    "bubblewrap": (partial(sandbox_on, "bubblewrap"), bare_subprocess, 2.0),
    "landlock": (partial(sandbox_on, "landlock"), bare_subprocess, 1.5),
    "docker": (DockerCommandLineCodeExecutor, bare_docker_exec, 1.2),
    "jupyter": (JupyterCodeExecutor, bare_kernel, 1.3),
    "sandboxed-jupyter": (partial(JupyterCodeExecutor, sandbox=True), bare_kernel, 1.3),
}


def milliseconds(call):
    started = time.perf_counter()
    output = call()
    elapsed = time.perf_counter() - started
    assert output == "1\n", output
    return elapsed * 1000


def medians(make_executor, baseline):
    """The two take turns, so that both meet the same load."""
    with tempfile.TemporaryDirectory() as folder:
        executor = make_executor(work_dir=folder)
        try:
            with baseline(Path(folder)) as bare:
                calls = (lambda: executor.execute_code_blocks([CodeBlock(CODE, "python")]).output, bare)
                rounds = [[milliseconds(call) for call in calls] for _ in range(WARM_UP + ROUNDS)]
        finally:
            if hasattr(executor, "stop"):
                executor.stop()
    return [statistics.median(times) for times in zip(*rounds[WARM_UP:], strict=True)]


def main():
    print(f"{'executor':<18} {'convo ms':>9} {'bare ms':>8} {'ratio':>6} {'target':>7}")
    for name in sys.argv[1:] or CASES:
        make_executor, baseline, target = CASES[name]
        os.environ.pop("CONVO_SANDBOX", None)
        try:
            ours, bare = medians(make_executor, baseline)
        except ConvoError as error:
            print(f"{name:<18} not measured: {error}")
        else:
            print(f"{name:<18} {ours:9.1f} {bare:8.1f} {ours / bare:6.2f} {target:7.2f}")


if __name__ == "__main__":
    main()
