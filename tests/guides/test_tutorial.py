"""Follows docs/tutorial.md as a reader would, on a scripted model.

Each block with a title is saved, and each shell block after the install is run. A text block is what the command before
it must show: those lines in a row, where `...` stands for anything and blank lines and indents do not count.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from cast import KEY, ROOT, fenced
from cluster_servers import free_ports
from convo.coding._sandbox._executor import sandbox_problem
from manual import blocks_of
from needs import needs
from terminal import CTRL_C, Terminal

INSTALL, *BLOCKS = blocks_of(ROOT / "docs/tutorial.md")


READ_SALES = 'import csv\nrows = list(csv.DictReader(open("sales.csv")))\n'
AMOUNTS = 'float(row["amount"]) for row in rows'

# The script that the model writes for a task with these words. Like the embedded model, it gets the month wrong.
SCRIPTS = {
    "sum of the squares": "sum_of_squares = sum(i**2 for i in range(1, 21))\nprint(sum_of_squares)",
    "1234 times 5678": "print(1234 * 5678)",
    "from 1 to 500": "print(sum(range(501)))",
    "2 to the power of 20": "print(2**20)",
    "the total amount": f"{READ_SALES}print(sum({AMOUNTS}))",
    "the highest amount": f"{READ_SALES}print(max({AMOUNTS}))",
    "the lowest amount": f"{READ_SALES}print(min({AMOUNTS}))",
    "the average amount": f"{READ_SALES}print(sum({AMOUNTS}) / len(rows))",
    "Which month": f"{READ_SALES}print(max({AMOUNTS}))",
}


def reply(request):
    """A script, and then an answer made from what the script really printed."""
    role, task, *later = (message["content"] for message in request["messages"])
    if not later:
        [script] = [script for words, script in SCRIPTS.items() if words in task]
        return fenced(script)
    printed = later[-1].split()[-1]
    if "sales team" in role:
        if "the highest amount" in task:
            return f"The result of the highest amount in the sales.csv file is {printed}."
        return "The code reads the file." if "sales.csv" in task else f"The result is {printed}."
    if "the total amount" in task and "Attached" in task:
        return f"The total amount in sales.csv is {printed}\nTERMINATE"
    return f"The answer is {printed}. TERMINATE"


def shows(output, expected):
    def tidy(text):
        return "\n".join(line.strip() for line in text.splitlines() if line.strip())

    return re.search(
        ".*".join(re.escape(part.strip()) for part in tidy(expected).split("...")), tidy(output), re.DOTALL
    )


class Reader:
    """Types the page's commands. `seen` is what the last one showed."""

    def __init__(self, terminals):
        self.terminals, self.server, self.seen = terminals, None, ""
        self.token, [self.port] = "", free_ports(1)

    def adapted(self, text):
        return text.replace("8000", str(self.port)).replace("paste-it-here", self.token)

    def type(self, commands):
        if commands.startswith("convo serve"):
            self.server = self.open_terminal(commands)
            self.server.wait_for("Serving on")
            self.seen = self.server.text
            self.token = re.search(r"token was made: (\S+)", self.seen)[1]
        elif commands.startswith("convo run"):  # it draws differently at a terminal
            terminal = self.open_terminal(commands)
            assert terminal.exit_code() == 0, terminal.text
            self.seen = terminal.text
        else:
            self.run_in_shell(commands)

    def open_terminal(self, command):
        return self.terminals.enter_context(Terminal(*shlex.split(command)[1:], columns=120))

    def run_in_shell(self, commands):
        # With a last line of its own, the shell outlives the page's command, and reports a kill.
        shell = ["bash", "-ec", f"{commands}exit"]
        done = subprocess.run(shell, input="", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        assert done.returncode == (128 + signal.SIGKILL if "--crash" in commands else 0), done.stdout
        self.seen = re.sub(r"bash: line \d+: +\d+ ", "", done.stdout)


def test_the_tutorial_shows_what_it_says(serve, monkeypatch):
    needs("the sandbox", sandbox_problem())
    needs("curl", None if shutil.which("curl") else "it is not on the PATH")
    model = serve(reply)
    monkeypatch.delenv("AUTOGEN_USE_DOCKER")
    monkeypatch.delenv("CONVO_API_TOKENS", raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", model.config()["base_url"])  # so the "hosted" model is this one too
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    calls = {}
    with ExitStack() as terminals:
        reader = Reader(terminals)
        for block in BLOCKS:
            code = reader.adapted(block.code)
            if block.file:
                Path(block.file).write_text(block.code)
            elif block.language == "sh":
                before = len(model.requests)
                reader.type(code)
                calls[code.splitlines()[0]] = len(model.requests) - before
            else:
                assert shows(reader.seen, code), f"The page says:\n{code}\nThe reader sees:\n{reader.seen}"
        reader.server.type(CTRL_C)
        assert reader.server.exit_code() == 0

    assert (calls["python tool.py"], calls["python report.py --crash"], calls["python report.py"]) == (0, 2, 2)
    assert len(Path("outbox.txt").read_text().splitlines()) == 2
    assert "The code reads the file." in Path("report.html").read_text()


def test_no_block_is_left_out():
    assert "pip install" in INSTALL.code
    assert all(block.file or block.language in ("sh", "text") for block in BLOCKS)
    commands = "".join(block.code for block in BLOCKS if block.language == "sh")
    assert all(f"python {block.file}" in commands for block in BLOCKS if block.language == "python")


def test_a_missing_or_extra_line_is_noticed():
    assert shows("a\n\n  b\nc 1\nd", "a\nb\n...\nd")
    assert not shows("a\nb", "a\nc")
    assert not shows("a\nb\nc", "a\nc")
