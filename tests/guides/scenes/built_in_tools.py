import shutil
from contextlib import contextmanager
from pathlib import Path

from cast import ROOT
from convo.testing import tool_call


@contextmanager
def prepared():
    Path("coding").mkdir()
    shutil.copy(ROOT / "coding/sales.csv", "coding")
    yield


def reply(request):
    steps = [
        tool_call("describe_table", path="sales.csv"),
        tool_call("plot_chart", kind="bar", x=["North"], series={"Sales": [5120]}, filename="sales.png"),
        "It is in sales.png.",
    ]
    return steps[sum(message["role"] == "tool" for message in request["messages"])]


def check(output, requests):
    description = requests[1]["messages"][-1]["content"]
    shown = (ROOT / "docs/built-in-tools.md").read_text().partition("```text\n")[2].partition("\n```")[0]
    assert shown and shown in description
    assert Path("coding/sales.png").exists()
