"""Imports point one way, in the order of the table in docs/architecture.md, and form no circle."""

import re
from pathlib import Path

import pytest

from cast import ROOT
from import_rules import backward_imports, circles, import_graph


@pytest.fixture(scope="module")
def graph():
    return import_graph(ROOT / "convo")


def test_no_package_imports_from_a_later_row(graph):
    table = (ROOT / "docs/architecture.md").read_text().partition("## Layout")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    rows = {f"convo.{package}": row for row, cell in enumerate(cells) for package in re.findall(r"`(\w+)`", cell)}
    assert rows.keys() == {f"convo.{path.parent.name}" for path in ROOT.glob("convo/*/__init__.py")}
    assert backward_imports(graph, rows) == {("convo.runtime._gate", "convo.journal._durable")}  # for CONVO_RUN


def test_no_modules_import_each_other_in_a_circle(graph):
    assert not list(circles(graph))


FORMS = [
    "import planted.high.b",
    "import planted.high.b as b",
    "from planted.high import b",
    "from planted.high.b import name",
    "from planted.high.b import *",
    "from ..high import b",
    "def later():\n    import planted.high.b",
    "if TYPE_CHECKING:\n    from planted.high.b import name",
    "importlib.import_module('planted.high.b')",
    "_HOME = 'planted.high.b'\nimport_large(_HOME)",
    "__getattr__ = lazy_exports(__name__, {'name': 'planted.high.b'})",
    "from planted import name",
    "import planted.loose",
]


@pytest.mark.parametrize("line", ["", *FORMS])
def test_a_planted_import_is_found(line, tmp_path, monkeypatch):
    files = {
        "__init__": "from planted.high.b import name",
        "loose": "import planted.high.b",
        "low/__init__": "",
        "low/a": line,
        "high/__init__": "",
        "high/b": "import planted.low.a",
    }
    for name, text in files.items():
        Path("planted", name).parent.mkdir(exist_ok=True)
        Path("planted", f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    graph = import_graph(tmp_path / "planted")
    backward = backward_imports(graph, {"planted.low": 0, "planted.high": 1})
    assert [importer for importer, _ in backward] == (["planted.low.a"] if line else [])
    assert [{"planted.low.a", "planted.high.b"}.issubset(each) for each in circles(graph)] == ([True] if line else [])
