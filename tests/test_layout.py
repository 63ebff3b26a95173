"""Imports point one way, in the order of the table in docs/architecture.md."""

import ast
import re

from cast import ROOT


def rows_by_package():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    return {package: number for number, row in enumerate(rows) for package in re.findall(r"`(\w+)`", row)}


def packages_imported_by(node):
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module.startswith("convo."):
        yield node.module.split(".")[1]
    for child in ast.iter_child_nodes(node):
        yield from packages_imported_by(child)


def test_no_package_imports_from_a_later_row():
    row = rows_by_package()
    packages = [path.parent for path in (ROOT / "convo").glob("*/__init__.py")]
    assert {package.name for package in packages} == row.keys()
    backwards = {
        (f"{package.name}/{path.name}", imported)
        for package in packages
        for path in package.rglob("*.py")
        for imported in packages_imported_by(ast.parse(path.read_text(encoding="utf-8")))
        if row.get(imported, 0) > row[package.name]
    }
    assert backwards == {("runtime/_gate.py", "journal")}
