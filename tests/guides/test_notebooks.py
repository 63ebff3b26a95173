"""Notebooks in a real kernel, on a scripted model.

To add one, save it in notebooks/ without outputs, and give it an entry in NOTEBOOKS.
"""

import base64
import csv
import io
import json
import re
import shutil
import signal
import threading
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import nbformat
import psutil
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from bar_charts import bar_heights
from cast import ROOT, fenced
from model_server import Fault, tool_call

pytestmark = pytest.mark.slow


class Case(NamedTuple):
    replies: list  # what the model says, in order
    shows: list  # what the outputs must hold, in order


REPORT_SCRIPT = """
import collections, csv, pathlib
import matplotlib.pyplot as plt
regions, months = collections.Counter(), collections.Counter()
for row in csv.DictReader(open("sales.csv")):
    regions[row["region"]] += int(row["amount"])
    months[row["month"]] += int(row["amount"])
plt.bar(list(regions), list(regions.values()))
plt.savefig("chart.png")
lines = ["| Region | Total |", "|---|---|", *(f"| {region} | {total} |" for region, total in regions.items())]
lines += ["", f"Grand total: {regions.total()}", f"Best month: {max(months, key=months.get)}", "![Totals](chart.png)"]
pathlib.Path("report.md").write_text("\\n".join(lines))
print(*lines, sep="\\n")
"""
WRONG_REPORT_SCRIPT = REPORT_SCRIPT.replace("+=", "=", 1)  # keeps only each region's last row

REPORT_CHECK = """
import os
rows = [line.split(",") for line in open("sales.csv").read().split()[1:]]
for region in sorted({row[1] for row in rows}):
    total = sum(int(row[2]) for row in rows if row[1] == region)
    assert f"| {region} | {total} |" in open("report.md").read(), f"{region} should be {total}"
assert os.path.exists("chart.png")
"""

NOTEBOOKS = {
    "data_analysis": Case(
        replies=[
            fenced("import pandas as pd\nsales = pd.read_csv('sales.csv')\nprint(sales.amount.sum())") + "\nTERMINATE",
            fenced("print(sales.amount.max())") + "\nTERMINATE",
            fenced("sales.groupby('region').amount.sum().plot.bar();"),
            "North sold the most. TERMINATE",
        ],
        shows=["January,North", "<code>13100", "<code>1480", "New file", "North sold the most.", "DataFrame"],
    ),
    "first_chat": Case(
        replies=[
            fenced("print(sum(n**2 for n in range(21)))"),
            "That is the sum. TERMINATE",
            fenced("print(sum(n**3 for n in range(21)))"),
            "And that is the other. TERMINATE",
        ],
        shows=["<code>2870", "stopped: terminated · 220 tokens", "Answer: That is the sum.", "<code>44100"],
    ),
    "group_chat": Case(
        replies=["We fix bikes.", "Too plain.", "The editor, please.", "Back in the saddle."],
        shows=["<svg", "Too plain.", "no_speaker", "client -> writer -> critic -> editor", "Last word: Back in"],
    ),
    "group_report": Case(
        replies=[
            "Add up the amounts by region and by month.",
            fenced("open('sale.csv')"),
            fenced(WRONG_REPORT_SCRIPT),
            fenced(REPORT_CHECK),
            "Each total is only the last row of its region.",
            fenced(REPORT_SCRIPT),
            fenced(REPORT_CHECK),
            "The figures hold.\n\n**APPROVED**",
        ],
        shows=[
            "FileNotFoundError",
            "North should be 5120",
            "The figures hold.",
            "client -> planner -> coder -> executor -> coder -> executor -> reviewer -> executor -> reviewer -> coder",
            "Approved. The files are in",
            "| North | 5120 |",
        ],
    ),
    "tools": Case(
        replies=[tool_call("to_kilometres", distance=26.2, unit="mile"), "A marathon. TERMINATE"],
        shows=["How many units", "calls to_kilometres", "42.16", "A marathon.", "Error: to_kilometres did not run"],
    ),
    "retrieval": Case(
        replies=["Up to 140 euros."],
        shows=["[travel.md]", "Up to 140 euros.", "room: Otter | floor: 3", "[假期.txt]", "up to 160 euros"],
    ),
    "fallback": Case(
        replies=["Lisbon."],
        shows=["unreachable failed", "gpt-4o answered", "<p>Lisbon.</p>", "Gave up:", "unreachable"],
    ),
}

PAIR = """
import convo
assistant = convo.AssistantAgent("assistant", llm_config=convo.default_config())
user = convo.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={"use_docker": False})
"""

CARRY_ON = """
print([message["content"] for message in user.chat_messages[assistant]][0], len(user.chat_messages[assistant]))
print(user.initiate_chat(assistant, message="Never mind.", clear_history=False, silent=True).summary)
"""

each_notebook = pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)


@pytest.fixture
def model(serve, monkeypatch):
    """`model(script)` starts the server that `default_config()` finds in a kernel."""

    def start(script):
        server = serve(script)
        monkeypatch.setenv("OAI_CONFIG_LIST", json.dumps([server.config()]))
        return server

    return start


@pytest.fixture(autouse=True)
def own_profile(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))


def client_for(notebook, **options):
    """For a kernel in the working folder, which gets the sample data, since an installed package has none."""
    Path("coding").mkdir(exist_ok=True)
    shutil.copy(ROOT / "coding/sales.csv", "coding")
    return NotebookClient(notebook, kernel_name="python3", timeout=120, **options)


def cells(*sources):
    return new_notebook(cells=[new_code_cell(source) for source in sources])


def shown(*executed):
    """What a reader sees: of each output, its richest form."""
    outputs = [output for cell in executed for output in cell.get("outputs", ())]
    forms = [output.get("data") or {"text/plain": output.get("text") or output["ename"]} for output in outputs]
    return "".join(form.get("text/html") or form.get("image/svg+xml") or form["text/plain"] for form in forms)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def interrupted(client, when):
    """Press the stop button once `when()` holds."""

    def press():
        if eventually(when):
            psutil.Process(client.km.provisioner.pid).send_signal(signal.SIGINT)

    presser = threading.Thread(target=press, daemon=True)
    presser.start()
    executed = client.execute()
    presser.join()
    return executed.cells


@each_notebook
def test_notebook_runs_and_shows_its_results(path, model):
    assert path.stem in NOTEBOOKS, f"Add {path.stem!r} to NOTEBOOKS, with the model's replies and what it must show."
    case = NOTEBOOKS[path.stem]
    server = model(case.replies)
    rest = shown(*client_for(nbformat.read(path, 4)).execute().cells)
    for expected in case.shows:
        assert expected in rest
        rest = rest.partition(expected)[2]
    assert len(server.requests) == len(case.replies)


@each_notebook
def test_notebook_is_valid_and_saved_without_outputs(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_plain_and_awaited_chats_run_an_async_tool_in_a_cell(model):
    model([tool_call("double", n=21), "Done. TERMINATE", tool_call("double", n=50), "Done. TERMINATE"])
    tool = """
import asyncio
async def double(n: int) -> int:
    await asyncio.sleep(0.01)
    return 2 * n
convo.register_function(double, caller=assistant, executor=user, description="Doubles.")
"""
    plain = 'user.initiate_chat(assistant, message="Go.")'
    awaited = 'await user.a_initiate_chat(assistant, message="Go.")'
    graph = "convo.graph_utils.visualize_speaker_transitions_dict({user: [assistant]}, [user, assistant])"
    _, first, second, drawn = client_for(cells(PAIR + tool, plain, awaited, graph)).execute().cells
    assert "user (to assistant):" in shown(first).replace("\x1b[33m", "").replace("\x1b[0m", "")
    assert "Result of double</div><pre><code>42<" in shown(first)
    assert "Result of double</div><pre><code>100<" in shown(second)
    assert shown(drawn).count("<svg") == 1


def test_interrupt_during_a_model_call_leaves_the_history_usable(model):
    server = model([Fault(-1), "Still here. TERMINATE"])
    notebook = cells(PAIR, 'user.initiate_chat(assistant, message="Think.", silent=True)', CARRY_ON)
    _, stopped, after = interrupted(client_for(notebook, allow_errors=True), when=lambda: server.requests)
    assert shown(stopped) == "KeyboardInterrupt"
    assert shown(after).split() == ["Think.", "1", "Still", "here."]
    assert [message["content"] for message in server.requests[1]["messages"][1:]] == ["Think.", "Never mind."]


def test_interrupt_during_running_code_leaves_no_process(model):
    code = """
import os, pathlib, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"])
pathlib.Path("written").write_text(f"{os.getpid()} {child.pid}")
os.rename("written", "pids")
time.sleep(200)
"""
    survivors = """
import pathlib, psutil
pids = map(int, pathlib.Path("coding/pids").read_text().split())
[pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE]
"""
    model([fenced(code), "Still here. TERMINATE"])
    notebook = cells(PAIR, 'user.initiate_chat(assistant, message="Wait.", silent=True)', survivors, CARRY_ON)
    _, stopped, alive, after = interrupted(client_for(notebook, allow_errors=True), when=Path("coding/pids").exists)
    assert shown(stopped) == "KeyboardInterrupt"
    assert shown(alive) == "[]"  # looked for from the kernel, whose exit would clear them up
    assert shown(after).split() == ["Wait.", "2", "Still", "here."]


def test_the_analysis_notebook_shares_a_kernel_between_turns_and_its_chart_shows_inline(model):
    replies = NOTEBOOKS["data_analysis"].replies
    assert sum("sales.csv" in reply for reply in replies) == 1  # so the later turns need the first one's variables
    server = model(replies)
    notebook = nbformat.read(ROOT / "notebooks" / "data_analysis.ipynb", 4)
    cells = client_for(notebook).execute().cells

    [chart_cell] = [cell for cell in cells if "bar chart" in cell.source]
    [picture] = [output.data["image/png"] for output in chart_cell.outputs if "image/png" in output.get("data", ())]
    heights = bar_heights(io.BytesIO(base64.b64decode(picture)))
    assert [5120 * height / heights[0] for height in heights] == pytest.approx([5120, 4385, 3595], rel=0.01)

    assert "execution failed" not in shown(*cells)
    assert re.search(r"Image data saved to \S+\.png", server.requests[-1]["messages"][-1]["content"])


def run_group_report():
    """The notebook's last cell, once it has run."""
    return client_for(nbformat.read(ROOT / "notebooks" / "group_report.ipynb", 4)).execute().cells[-1]


def test_the_groups_report_and_chart_hold_the_figures_of_the_data(model):
    model(NOTEBOOKS["group_report"].replies)
    last_cell = run_group_report()

    regions, months = Counter(), Counter()
    for row in csv.DictReader((ROOT / "coding/sales.csv").read_text().splitlines()):
        regions[row["region"]] += int(row["amount"])
        months[row["month"]] += int(row["amount"])
    [folder] = Path("coding").glob("sales-report-*")
    report = (folder / "report.md").read_text()
    assert {region: int(total) for region, total in re.findall(r"\| (\w+) \| (\d+) \|", report)} == regions
    assert f"Grand total: {regions.total()}\nBest month: {months.most_common(1)[0][0]}\n" in report

    heights = bar_heights(folder / "chart.png")
    shares = [total / regions.total() for total in regions.values()]
    assert [height / sum(heights) for height in heights] == pytest.approx(shares, rel=0.01)
    assert base64.b64decode(last_cell.outputs[-1].data["image/png"]) == (folder / "chart.png").read_bytes()


def test_the_groups_report_is_not_approved_without_a_check_that_passes_and_a_plain_yes(model):
    write = fenced("open('report.md', 'w').write('All is well.')")
    unchecked = [write, "APPROVED"]
    failed_check = [write, fenced("assert False"), "APPROVED"]
    refused = [write, fenced("assert True"), "NOT APPROVED"]
    server = model(["A plan.", *unchecked, *failed_check, *refused, *refused])
    result = shown(run_group_report())
    assert len(server.requests) == 12  # every reply was used, and then the group had no rounds left
    assert "Not approved" in result
    assert "All is well." not in result
