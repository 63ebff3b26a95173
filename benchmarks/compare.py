"""Installs convo and its peers in scratch environments, and measures them side by side.

    python benchmarks/compare.py [--scratch DIR] [--runs N] [WORKLOAD ...]

Figures are the client's CPU, and the least of N runs in which the targets take turns. The SDK and the peers run
`concurrent` once, since they need up to a minute each. It prints a Markdown table, with ratios to the first column that
has a figure: the floor, which is a bare loop on the standard library, or else AutoGen.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent

# The environment of each target. The bare loops use convo's, so that they have the same Python and SDK.
PACKAGES = {
    "convo": [str(HERE.parent)],
    "autogen": ["autogen-agentchat==0.2.40"],
    "agent-framework": ["agent-framework-core==1.26.0", "agent-framework-openai==1.18.2"],
    "langgraph": ["langgraph==1.3.6", "langchain-openai==1.8.11"],
}
EVERYONE = ["stdlib", "sdk", *PACKAGES]
QUIET = {"AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}

# workload: (its targets, of which the first is the baseline; the figures to show)
WORKLOADS = {
    "call200": (EVERYONE, ["cpu_ms_per_call"]),
    "call20": (EVERYONE, ["cpu_ms_per_call"]),
    "cold": (EVERYONE, ["cpu_s"]),
    "group": (["autogen", "convo"], ["cpu_s", "rss_mb"]),
    "group_tenfold": (["convo"], ["cpu_s"]),
    "construct": (["autogen", "convo"], ["cpu_ms_per_agent"]),
    "concurrent_tenth": (["convo"], ["cpu_s"]),
    "concurrent": (EVERYONE, ["cpu_s", "rss_mb"]),
}
START_UP = {"import convo": ["-c", "import convo"], "convo --help": ["-m", "convo", "--help"]}


def install(scratch):
    pythons = {}
    for name, packages in PACKAGES.items():
        python = pythons[name] = scratch / name / "bin" / "python"
        print(f"Setting up {name}", file=sys.stderr)
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", scratch / name], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return pythons | dict.fromkeys(("stdlib", "sdk"), pythons["convo"])


@contextmanager
def model_server(latency):
    command = [sys.executable, HERE.parent / "tests/support/model_server.py", "0", str(latency)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def run(python, arguments, scratch):
    command = [python, "-W", "ignore", *arguments]
    return subprocess.run(command, cwd=scratch, env=os.environ | QUIET, capture_output=True, text=True, check=False)


def measure(workload, pythons, scratch, runs):
    """The least of each figure, by target. A target that fails is reported and left out."""
    targets, figures = WORKLOADS[workload]
    least = {}
    with model_server(0.2 if workload.startswith("concurrent") else 0) as port:
        repeated = ["stdlib", "convo"] if workload == "concurrent" else targets
        for target in targets + repeated * (runs - 1):
            done = run(pythons[target], [HERE / "workloads.py", target, workload, port], scratch)
            if done.returncode:
                print(f"{target} failed {workload}: {done.stderr.strip()[-300:]}", file=sys.stderr)
                continue
            result = json.loads(done.stdout)
            for figure in figures:
                least[target, figure] = min(result[figure], least.get((target, figure), result[figure]))
    return least


def start_up_cpu(python, arguments, scratch):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(python, arguments, scratch).check_returncode()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def row(title, values, baseline):
    cells = (
        "" if value is None else f"{value:.3g}" + (f" ({value / baseline:.2g} x)" if baseline else "")
        for value in (values.get(target) for target in EVERYONE)
    )
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--scratch", type=Path, default=Path(tempfile.gettempdir(), f"convo-benchmarks-{os.getuid()}"))
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    scratch = options.scratch.absolute()
    pythons = install(scratch)
    print(f"| Workload | {' | '.join(EVERYONE)} |\n|{'---|' * (len(EVERYONE) + 1)}")
    for workload in options.workloads or WORKLOADS:
        (baseline, *others), figures = WORKLOADS[workload]
        least = measure(workload, pythons, scratch, options.runs)
        for figure in figures:
            values = {target: least.get((target, figure)) for target in EVERYONE}
            row(f"{workload}, {figure}", values, values[baseline] if others else None)
        for title, arguments in START_UP.items() if workload == "cold" else ():
            seconds = min(start_up_cpu(pythons["convo"], arguments, scratch) for _ in range(options.runs))
            row(f"`{title}`, cpu_s", {"convo": seconds}, least.get((baseline, "cpu_s")))


if __name__ == "__main__":
    main()
