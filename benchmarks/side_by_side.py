"""Takes a benchmark's figures for this checkout, and for an earlier commit in the same run."""

import compileall
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent


@contextmanager
def sources(commit):
    """The folders to put on PYTHONPATH: one with the commit's convo, and this checkout. Both are compiled."""
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", commit, "convo"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        for source in (both := [Path(release), ROOT]):
            compileall.compile_dir(source / "convo", quiet=1)
        yield both


def report(measure, commit):
    """Call `measure(source)`, which gives figures by name, and print their ratios. Returns how many runs failed."""
    if commit is None:
        return measure(ROOT)["failed"]
    with sources(commit) as (earlier, present):
        print(f"{commit}:", flush=True)
        then = measure(earlier)
        print("\nNow:", flush=True)
        now = measure(present)
    failed = then.pop("failed") + now.pop("failed")
    print(f"\n| Figure | {commit} | Now | Ratio |\n|---|---|---|---|")
    for name in now:
        print(f"| {name} | {then[name]:.1f} | {now[name]:.1f} | {now[name] / then[name]:.2f} |")
    return failed
