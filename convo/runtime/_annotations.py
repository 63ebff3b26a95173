"""Reads the signatures and annotations of a program's own functions and classes.

From Python 3.14, annotations are evaluated when they are first read, which fails for a name that is imported only for
type checkers. They are then given as strings, as under `from __future__ import annotations`.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        try:
            return inspect.signature(function)
        except NameError:
            return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def annotations_of(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        try:
            return inspect.get_annotations(owner)
        except NameError:
            return inspect.get_annotations(owner, format=Format.STRING)
    return inspect.get_annotations(owner)
