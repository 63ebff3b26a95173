"""How soon `convo chat` shows its prompt, and how the time to draw a streamed reply grows with its length.

    python benchmarks/terminal.py

Both commands run in a pseudo-terminal, against a loopback model, and take turns; each time is the least of five. The
prompt is also compared with a piped `convo run`, which draws nothing and so starts sooner. Drawing is CPU time, with
the changing part drawn again after every twentieth piece.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from rich.console import Console

from convo.cli._rich_text import THEME
from convo.cli._screen import Screen
from convo.io._view import View
from convo.runtime._events import TokenDelta

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from model_server import ModelServer
from terminal import Terminal

REPLY = "Pong."
SHAPES = {
    "prose": ("", "The **figures** rose in `March`, and fell again.\n\n"),
    "one paragraph": ("", "The figures rose in March, and fell again. "),
    "one code block": ("```python\n", "total = sum(row['amount'] for row in rows)\n"),
    "one table": ("| month | amount |\n|---|---|\n", "| March of that year | 1,250.50 in all |\n"),
}
SHORT, LONG = 8_000, 64_000


def seconds_in_a_terminal(text, *arguments):
    start = time.perf_counter()
    with Terminal(*arguments) as terminal:
        terminal.wait_for(text)
        return time.perf_counter() - start


def seconds_in_a_pipe():
    start = time.perf_counter()
    words = [sys.executable, "-m", "convo", "run", "Ping?"]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        next(line for line in run.stdout if REPLY.encode() in line)
        seconds = time.perf_counter() - start
        run.communicate()
    return seconds


def seconds_to_draw(opening, unit, length):
    text, view, agent = opening + unit * (length // len(unit)), View(), SimpleNamespace(name="assistant")
    screen = Screen(Console(file=io.StringIO(), force_terminal=True, width=100, height=40, theme=THEME), view.totals)
    start = time.process_time()
    for number, at in enumerate(range(0, len(text), 4)):
        screen.draw(view.feed(TokenDelta(agent=agent, text=text[at : at + 4])))
        if number % 20 == 0:
            screen.console.print(screen)
    screen.draw(view.finish())
    return time.process_time() - start


def main():
    with tempfile.TemporaryDirectory() as folder, ModelServer(lambda _: f"{REPLY} TERMINATE") as server:
        os.chdir(folder)
        os.environ.update(OAI_CONFIG_LIST=json.dumps([server.config()]), CONVO_HOME=f"{folder}/.convo")
        rounds = [
            (seconds_in_a_terminal("\n>", "chat"), seconds_in_a_terminal(REPLY, "run", "Ping?"), seconds_in_a_pipe())
            for _ in range(5)
        ]
    prompt, *replies = map(min, zip(*rounds, strict=True))
    print(f"convo chat's prompt: {prompt:.2f} s")
    for where, reply in zip(("at a terminal", "piped"), replies, strict=True):
        print(f"  {prompt / reply:.2f} x convo run's first reply, {where} ({reply:.2f} s)")
    print(f"Time for each character, at {LONG:,} characters against {SHORT:,} (1 is linear):")
    for name, shape in SHAPES.items():
        seconds_to_draw(*shape, 200)  # for the imports
        short, long = (seconds_to_draw(*shape, length) / length for length in (SHORT, LONG))
        print(f"  {name}: {long / short:.2f} x ({long * 1e6:.0f} microseconds)")


if __name__ == "__main__":
    main()
