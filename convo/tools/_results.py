"""Turns whatever a tool returned or raised into text for the model."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from convo.runtime._limits import limits
from convo.runtime._secrets import redact


def result_text(value: Any) -> str:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Iterator):  # it may be endless, and more items than bytes could never fit
        value = list(islice(value, limits.output_bytes))
    try:
        if isinstance(value, BaseModel):
            return value.model_dump_json()
        plain = to_jsonable_python(value, fallback=_as_plain, inf_nan_mode="constants")
        return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    except (ValueError, TypeError, RecursionError):  # a cycle, or bytes that are not text
        return repr(value)


def error_text(error: BaseException | str) -> str:
    if isinstance(error, BaseExceptionGroup):
        return error_text(error.exceptions[0])
    speaks_for_itself = isinstance(error, str) or (str(error) and not isinstance(error, KeyError | SystemExit))
    return redact(f"Error: {error if speaks_for_itself else repr(error)}")


def _as_plain(value: Any) -> Any:
    if hasattr(value, "to_csv"):  # a table, whose str() leaves out rows and columns
        return value.to_csv()
    if hasattr(value, "tolist"):
        return value.tolist()
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__ and hasattr(value, "__dict__"):
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    return str(value)
