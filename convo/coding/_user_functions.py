"""The source code that brings a user's functions into an executor."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from convo.coding.func_with_reqs import Alias, Import, ImportFromModule, _syntax_tree

UserFunction = Callable[..., Any]


def module_source(functions: Sequence[UserFunction]) -> str:
    # Annotations may name types that only the user's program imports.
    header = ["from __future__ import annotations", *map(_import_statement, _gathered(functions, "global_imports"))]
    definitions = [ast.unparse(_syntax_tree(function)) for function in functions]
    return "\n\n\n".join(["\n".join(dict.fromkeys(header)), *definitions]) + "\n"


def loader_source(functions: Sequence[UserFunction], module: str) -> str:
    """A program that installs the functions' packages, and fails unless their module then imports."""
    lines = ["import importlib, subprocess, sys"]
    if packages := _gathered(functions, "python_packages"):
        lines.append(f"subprocess.call([sys.executable, '-m', 'pip', 'install', '-qq', *{packages!r}]) and sys.exit(1)")
    return "\n".join([*lines, "importlib.invalidate_caches()", f"import {module}"])


def _gathered(functions: Sequence[UserFunction], requirement: str) -> list[Any]:
    return [item for function in functions for item in getattr(function, requirement, ())]


def _import_statement(item: Import) -> str:
    if isinstance(item, ImportFromModule):
        return f"from {item.module} import {', '.join(map(_imported_name, item.imports))}"
    return f"import {_imported_name(item)}"


def _imported_name(item: str | Alias) -> str:
    return item if isinstance(item, str) else f"{item.name} as {item.alias}"
