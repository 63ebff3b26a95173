"""`%%convo` in a real kernel, on a scripted model."""

import base64
import io
import json
import os
import re
import threading
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from bar_charts import bar_heights
from cast import fenced
from convo.coding._config import has_sandboxed_kernel
from convo.runtime._wording import CUT_SHORT
from model_server import Fault, tool_call
from needs import needs
from sample_workbooks import workbook

pytestmark = pytest.mark.slow

MESSY = [
    ["Sales by region, first quarter"],
    [],
    ["Region", "Amount"],
    ["North", "$1,200.00"],
    ["South", "$600.00"],
    ["西部", "$300.00"],
    ["Total", "$2,100.00"],
]
CHART = """\
import pandas as pd, matplotlib.pyplot as plt
sales = pd.read_csv({path!r})
plt.bar(range(len(sales)), sales.Amount)
plt.savefig("regions.png", dpi=50)
print(sales.Amount.sum())"""


class Executed:
    """A cell as a front end keeps it."""

    def __init__(self):
        self.outputs, self.drawings, self.prompts, self.error = {}, [], [], None

    def take(self, message):
        kind, content = message["msg_type"], message["content"]
        if kind in ("display_data", "update_display_data"):
            self.outputs[content["transient"].get("display_id", len(self.outputs))] = content["data"]
            self.drawings.append(content["data"].get("text/html", ""))
        elif kind == "stream":
            self.outputs[len(self.outputs)] = {"text/plain": content["text"]}
        elif kind == "error":
            self.error = "\n".join(content["traceback"])

    @property
    def text(self):
        shown = "\n".join(each.get("text/html", each["text/plain"]) for each in self.outputs.values())
        return re.sub("<style>.*?</style>|<[^>]*>", "", shown, flags=re.DOTALL)

    @property
    def charts(self):
        return [each["image/png"] for each in self.outputs.values() if "image/png" in each]


class Notebook:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, source, answers=(), on_drawing=lambda html: None):
        cell, answers = Executed(), iter(answers)

        def take(message):
            cell.take(message)
            on_drawing(message["content"].get("data", {}).get("text/html", ""))

        def answer(request):
            cell.prompts.append(request["content"]["prompt"])
            self.client.input(next(answers, "exit"))

        options = {"allow_stdin": True, "stop_on_error": False, "timeout": 120}
        self.client.execute_interactive(source, output_hook=take, stdin_hook=answer, **options)
        return cell


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    manager, client = start_new_kernel(env=os.environ | {"IPYTHONDIR": str(tmp_path_factory.mktemp("ipython"))})
    yield Notebook(manager, client)
    client.stop_channels()
    manager.shutdown_kernel()


@pytest.fixture
def start(kernel, serve):
    """`start(script)` gives the notebook, in the test's folder, and its model's server."""

    def begin(script, settings="--executor local"):
        server = serve(script)
        Path("OAI_CONFIG_LIST").write_text(json.dumps([server.config()]))
        setup = f"import os\nos.chdir({str(Path.cwd())!r})\n%load_ext convo\n%convo --reset {settings}"
        assert kernel.run(setup).error is None
        return kernel, server

    yield begin
    kernel.run("%convo --reset")


def interrupting(notebook, sign):
    pressed = threading.Event()

    def on_drawing(html):
        if sign in html and not pressed.is_set():
            pressed.set()
            notebook.manager.interrupt_kernel()

    return on_drawing


def said(request):
    return [str(message["content"]) for message in request["messages"][1:]]


def test_a_messy_workbook_a_chart_and_a_follow_up(start):
    needs("A sandboxed kernel", None if has_sandboxed_kernel(Path("coding")) else "the sandbox does not work here")

    def model(request):
        first, turn = said(request)[0], sum(each["role"] == "assistant" for each in request["messages"])
        return [
            "I will chart the clean copy.\n" + fenced(CHART.format(path=re.search(r"[\w./-]+\.csv", first)[0])),
            "**North** leads.\n\n| Region | Amount |\n|---|--:|\n| North | 1,200 |\n| 西部 | 300 |\n\nTERMINATE",
            fenced("print('gap', targets.goal.sum() - sales.Amount.sum())"),
            "You are 400 short.",
        ][turn]

    Path("Q1 sales.xlsx").write_bytes(workbook({"Q1": MESSY}))
    notebook, server = start(model, "")
    first = notebook.run('%%convo --file "Q1 sales.xlsx"\nChart sales by region.', [""])
    assert first.error is None and len(first.prompts) == 1 and "plt" not in first.prompts[0]
    assert first.text.count("plt.savefig") == 1 and "2100" in first.text and "New file: regions.png" in first.text
    [chart] = first.charts
    heights = bar_heights(io.BytesIO(base64.b64decode(chart)))
    assert [height / heights[0] for height in heights] == pytest.approx([1, 0.5, 0.25], rel=0.02)
    assert not re.search("TERM|exitcode|Image data", "".join(first.drawings))
    assert "data:image/png" in str(server.requests[1]["messages"])

    notebook.run("import pandas as pd\ntargets = pd.DataFrame({'goal': [2000, 500]})")
    second = notebook.run("%%convo targets --export chat.html\nHow far are we from the goal?", ["y"])
    assert "gap 400" in second.text and "You are 400 short." in second.text and "North" not in second.text
    assert "220 tokens" in second.text and "in all: 440 tokens" in second.text
    assert "shape (2, 1); columns 'goal' (int64)" in said(server.requests[2])[-1]
    page = Path("chat.html").read_text()
    assert page.count("<img") == 1 and "How far are we" in page and "already defined" not in page


def test_refusing_and_always(start):
    replies = [fenced(f"open('{name}', 'w')") for name in "abcdef"]
    notebook, server = start([*replies[:4], "Done.", replies[4], "Done.", replies[5]])
    cell = notebook.run("%%convo\nGo.", ["n", "Too risky", "a"])
    assert len(cell.prompts) == 3 and said(server.requests[2])[2::2] == ["No.", "Too risky"]
    assert not notebook.run("%%convo\nMore.").prompts
    assert len(notebook.run("%%convo --ask\nMore.", ["exit"]).prompts) == 1
    assert sorted(path.name for path in Path("coding").glob("?")) == ["c", "d", "e"]


def test_output_is_live_and_an_interrupt_keeps_the_conversation(start):
    notebook, server = start([fenced("import time\nprint(6 * 7, flush=True)\ntime.sleep(200)"), "Still here."])
    cell = notebook.run("%%convo --yes\nWait.", on_drawing=interrupting(notebook, "<code>42"))
    assert cell.error.startswith("Stopped.") and "The code was stopped42" in cell.text
    assert "Still here." in notebook.run("%%convo\nNever mind.").text
    assert said(server.requests[1])[::2] == ["Wait.", f"{CUT_SHORT}Never mind."]


def test_bad_input_gets_one_line_and_loses_nothing(start):
    notebook, server = start(["One.", Fault(401, "bad_key"), "Two."])
    notebook.run("%%convo\nFirst.")
    for source, advice in [
        ("%%convo nothing\nHi", "There is no variable nothing"),
        ("%%convo sales.csv\nHi", "--file sales.csv"),
        ("%%convo os\nHi", "does not run in a kernel"),
        ("%%convo --file gone.csv\nHi", "There is no file gone.csv"),
        ("%%convo --tema x\nHi", "--tema"),
        ("%%convo What's up\nHi", "The message goes on the next line"),
        ("%%convo\n \n", "There is no message"),
        ("%%convo --max-usd -1\nHi", "usd"),
        ("%%convo --work-dir other\nHi", "Add --reset"),
        ("%convo --reset --team gone.yaml", "gone.yaml"),
        ("%convo --export chat.pdf --reset", "must end in .html"),
    ]:
        error = notebook.run(source).error
        assert advice in error and "\n" not in error
    assert "the budget is spent" in notebook.run("%%convo --max-calls 0\nFree?").text
    assert "bad_key" in notebook.run("%%convo\nSecond.").error
    assert "Two." in notebook.run("%%convo\nAgain.").text
    assert said(server.requests[-1])[:2] == ["First.", "One."]
    assert "220 tokens" in notebook.run("%convo").text


def test_a_team_shows_speaker_by_speaker_and_reset_forgets(start):
    Path("team.yaml").write_text(
        "agents: [{name: me, type: user_proxy}, {name: writer}, {name: critic}]\nselection: {method: round_robin}"
    )
    writer_was_drawn = threading.Event()

    def model(request):
        if len(said(request)) == 1:
            return "We fix bikes. "
        return "Too plain. TERMINATE" if writer_was_drawn.wait(60) else "Nothing was drawn."

    notebook, server = start(model, "--team team.yaml --executor local")
    cell = notebook.run("%%convo\nA slogan.", on_drawing=lambda html: "bikes" in html and writer_was_drawn.set())
    assert re.search(r"writerWe fix bikes\.\s+criticToo plain\.\s+220 tokens", cell.text) and not cell.prompts
    notebook.run("%%convo --reset --executor local\nAnew.")
    assert said(server.requests[-1]) == ["Anew."]


def test_a_team_with_handoffs_gives_the_turn_back_to_the_next_cell(start):
    Path("team.yaml").write_text("""
agents:
  - {name: me, type: user_proxy}
  - {name: desk, handoffs: [{to: billing, when: About a bill}]}
  - {name: billing}
""")
    script = [tool_call("transfer_to_billing_1"), "Which bill?", "It is paid."]
    notebook, server = start(script, "--team team.yaml --executor local")
    first, second = notebook.run("%%convo\nMy bill."), notebook.run("%%convo\nMay's.")
    assert re.search(r"desk hands over to billing\s+billingWhich bill\?", first.text) and "_Group" not in first.text
    assert "billingIt is paid." in second.text and not first.prompts and len(server.requests) == 3


def test_a_programs_own_chat_is_drawn_in_place_of_its_transcript(start):
    notebook, _ = start([tool_call("double", n=21), "Done. TERMINATE"])
    cell = notebook.run("""%%convo_show
import convo
helper = convo.AssistantAgent("helper")
user = convo.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
user.register_function({"double": lambda n: 2 * n})
result = user.initiate_chat(helper, message="Go.")""")
    assert " ".join(cell.text.split()).startswith('userGo. helper calls double{"n": 21} Result of double42 helperDone.')
    assert notebook.run("print(result.stop_reason)").text.strip() == "terminated"


def test_a_saved_notebook_keeps_a_long_reply_once_and_needs_no_input(serve, monkeypatch, tmp_path):
    server = serve([fenced("print(6 * 7)"), "".join(f"Paragraph {n} <b>is</b> here.\n\n" for n in range(1000))])
    monkeypatch.setenv("OAI_CONFIG_LIST", json.dumps([server.config()]))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    cells = [new_code_cell("%load_ext convo"), new_code_cell("%%convo --executor local\nGo.")]
    outputs = NotebookClient(new_notebook(cells=cells), kernel_name="python3").execute().cells[1].outputs
    html = "".join(each.data["text/html"] for each in outputs)
    assert re.findall(r"Paragraph (\d+) &lt;b", html) == [str(n) for n in range(1000)]
    assert "<code>42" in html and "Waiting" not in html and "Running" not in html


@pytest.mark.parametrize(
    ("magic", "output_dir"), [("%%convo_show", "work"), ("%%convo_show", "elsewhere"), ("", "work")]
)
def test_a_displayed_figure_is_drawn_once_by_the_view_or_the_executor(start, magic, output_dir):
    notebook, _ = start([fenced("import matplotlib.pyplot as plt\nplt.plot([1, 3, 2]);"), "TERMINATE"])
    cell = notebook.run(f"""{magic}
import convo, convo.coding.jupyter
with convo.coding.jupyter.JupyterCodeExecutor(work_dir="work", output_dir={output_dir!r}) as executor:
    user = convo.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config={{"executor": executor}})
    user.initiate_chat(convo.AssistantAgent("helper"), message="Draw.")""")
    assert cell.error is None and len(cell.charts) == 1


def test_a_groups_runner_leaves_the_code_of_an_earlier_cell(start):
    Path("team.yaml").write_text("""
agents: [{name: me, type: user_proxy, runs_code: false}, {name: coder}, {name: runner, type: user_proxy}]
selection: round_robin
limits: {max_rounds: 3}
""")
    waits = fenced("import time\nopen('ran', 'a').write('x')\nprint(6 * 7, flush=True)\ntime.sleep(20)")
    notebook, _ = start([waits, "Understood."], "--team team.yaml --executor local")
    notebook.run("%%convo --yes\nGo.", on_drawing=interrupting(notebook, "<code>42"))
    assert "Understood." in notebook.run("%%convo --yes\nNever mind.").text
    assert Path("coding/ran").read_text() == "x"
