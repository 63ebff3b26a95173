"""Reads the signatures and annotations of a program's own functions and classes.

From Python 3.14, annotations are evaluated when they are first read, which fails for a name that is imported only for
type checkers. They are then given as strings, as under `from __future__ import annotations`.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    return _read_with(inspect.signature, function, format_keyword="annotation_format")


def annotations_of(owner: Any) -> dict[str, Any]:
    return _read_with(inspect.get_annotations, owner, format_keyword="format")


def _read_with(reader: Callable[..., T], owner: Any, *, format_keyword: str) -> T:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        try:
            return reader(owner)
        except NameError:
            return reader(owner, **{format_keyword: Format.STRING})
    return reader(owner)
