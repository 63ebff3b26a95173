import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import convo
from cast import assistant, proxy
from convo.testing import tool_call
from convo.tools.builtin import chart_tool


@pytest.fixture
def drawn(monkeypatch):
    """The axes of each figure that is saved."""
    seen, save = [], Figure.savefig

    def watch(figure, *args, **kwargs):
        seen.extend(figure.axes)
        save(figure, *args, **kwargs)

    monkeypatch.setattr(Figure, "savefig", watch)
    return seen


def test_a_model_draws_bars(drawn, drive):
    call = tool_call("plot_chart", kind="bar", x=[2023, "b", "b"], series={"A": [1, None, -3], "B": [4, 5, 6]})
    agent, user = assistant([call, "TERMINATE"]), proxy()
    convo.register_function(chart_tool("charts"), caller=agent, executor=user)
    history = drive(user).initiate_chat(agent, message="Go.").chat_history
    [picture] = Path("charts").resolve().iterdir()
    assert history[2]["content"] == f"Saved the bar chart as {picture}"
    assert picture.read_bytes().startswith(b"\x89PNG")
    np.testing.assert_equal([bar.get_height() for bar in drawn[0].patches], [1, np.nan, -3, 4, 5, 6])
    assert [label.get_text() for label in drawn[0].get_xticklabels()] == ["2023", "b", "b"]


def test_lines_points_and_pies_hold_their_data(drawn):
    plot = chart_tool(".")
    plot("line", [10, 1, 2], {"y": [3, 1, 2]}, filename="deep/line.svg")
    plot("scatter", [0.5, 2], {"y": [3, 4]})
    plot("pie", ["a", "b"], {"y": [1, 3]})
    line, points, pie = drawn
    assert line.lines[0].get_xydata().tolist() == [[1, 1], [2, 2], [10, 3]]
    assert points.collections[0].get_offsets().tolist() == [[0.5, 3], [2, 4]]
    assert [wedge.theta2 - wedge.theta1 for wedge in pie.patches] == pytest.approx([90, 270])
    assert "<svg" in Path("deep/line.svg").read_text()


@pytest.mark.parametrize("kind", ["bar", "line", "pie"])
def test_labels_stay_text(kind):
    label = r"_$\nope{$ <b>&"  # as a formula, this would raise
    series = {label: [1, 2]} | ({} if kind == "pie" else {"other": [2, 1]})
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        chart_tool(".")(kind, [label, "b"], series, label, label, label, "chart.svg")
    assert Path("chart.svg").read_text().count(r"_$\nope{$ &lt;b&gt;&amp;") == (2 if kind == "pie" else 5)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_the_model_is_told_what_could_not_be_shown():
    result = chart_tool(".")("bar", ["long " * 30, "\U0010fffd"] * 20, {"y": [1, 2] * 20})
    assert "No installed font has" in result
    assert "Long labels were cut" in result
    assert "one category in 2" in result


def test_threads_draw_what_one_thread_draws():
    def draw(folder, number):
        chart_tool(folder)("bar", ["a", "b"], {"y": [1, number]}, f"Chart {number}", filename=str(number))
        return Path(folder, f"{number}.png").read_bytes()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(draw, ["together"] * 4, range(4)))
    assert together == [draw("alone", number) for number in range(4)]
    assert len(set(together)) == 4


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"kind": "radar"}, "one of bar"),
        ({"x": []}, "1 to 200"),
        ({"series": {}}, "at least 1 series"),
        ({"series": {"y": [1]}}, "has 1 values and x has 2"),
        ({"series": {"y": [1, float("inf")]}}, "infinite"),
        ({"kind": "pie", "series": {"y": [1, -1]}}, "shares of a whole"),
        ({"filename": "run.py"}, "must end in"),
        ({"filename": "../chart.png"}, "outside the folder"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_saved(change, problem):
    with pytest.raises((ValueError, PermissionError), match=problem):
        chart_tool("charts")(**{"kind": "bar", "x": ["a", "b"], "series": {"y": [1, 2]}} | change)
    assert list(Path().rglob("*")) == [Path("charts")]


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[charts\]"):
        chart_tool(".")
