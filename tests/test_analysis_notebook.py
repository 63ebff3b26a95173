"""The data analysis notebook: its turns share a kernel, and its chart shows inline."""

import base64
import io
import re

import nbformat
import pytest
from test_analysis_example import bar_heights
from test_notebooks import NOTEBOOKS, client_for, model, own_profile, shown  # noqa: F401 - two are fixtures

from cast import ROOT

pytestmark = pytest.mark.slow


def test_turns_share_a_kernel_and_the_chart_shows_inline(model):  # noqa: F811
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
