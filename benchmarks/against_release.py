"""Measures this checkout side by side with an earlier commit, on the workloads of compare.py.

    python benchmarks/against_release.py COMMIT [--runs N] [WORKLOAD ...]

Both use this Python and its packages. Figures are the least of N runs in which the two take turns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile

from compare import HERE, WORKLOADS, model_server
from side_by_side import sources


def figures_of(source, workload, port, scratch):
    command = [sys.executable, "-W", "ignore", HERE / "workloads.py", "convo", workload, port]
    return json.loads(subprocess.check_output(command, cwd=scratch, env=os.environ | {"PYTHONPATH": str(source)}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_intermixed_args()
    with sources(options.commit) as both, tempfile.TemporaryDirectory() as scratch:
        print(f"| Workload | {options.commit} | Now | Ratio |\n|---|---|---|---|")
        for workload in options.workloads or WORKLOADS:
            with model_server(0.2 if workload.startswith("concurrent") else 0) as port:
                runs = [[figures_of(each, workload, port, scratch) for each in both] for _ in range(options.runs)]
            for figure in WORKLOADS[workload][1]:
                then, now = (min(run[figure] for run in side) for side in zip(*runs, strict=True))
                print(f"| {workload}, {figure} | {then:.3g} | {now:.3g} | {now / then:.2f} |", flush=True)


if __name__ == "__main__":
    main()
