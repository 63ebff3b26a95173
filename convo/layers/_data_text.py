"""The text of data in a message. It is made anew when a run is resumed, so a stored run needs the form that it had."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from convo.runtime._gate import prompt_edition
from convo.runtime._limits import limits
from convo.runtime._plain_data import has_own_text, own_text, without_addresses
from convo.tools._results import result_text


def has_earlier_text() -> bool:
    """Whether the current run began before named tuples had their names, errors lost addresses, and so on."""
    return prompt_edition() < 4


def data_text(value: Any) -> str:
    return _earlier_text(value) if not isinstance(value, str) and has_earlier_text() else result_text(value)


def _earlier_text(value: Any) -> str:
    """This must stay as it is. Only text with an object's address may differ, as that never replayed."""
    if isinstance(value, Iterator):
        value = list(islice(value, limits.output_bytes))
    try:
        if isinstance(value, BaseModel):
            return value.model_dump_json()
        plain = to_jsonable_python(value, fallback=_earlier_data, inf_nan_mode="constants")
        return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    except (ValueError, TypeError, RecursionError):
        return without_addresses(repr(value))


def _earlier_data(value: Any) -> Any:
    for method in ("to_csv", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if not has_own_text(value) and hasattr(value, "__dict__"):
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    return own_text(value)
