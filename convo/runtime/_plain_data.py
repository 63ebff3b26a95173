"""Any value as plain data that strict JSON can hold, to show to someone. It holds no key and no memory address."""

import base64
import dataclasses
import inspect
import io
import math
import os
import re
from collections import deque
from collections.abc import Iterable, Mapping, Set
from datetime import date, time
from enum import Enum
from typing import Any

from convo.runtime._secrets import MASK, redact
from convo.runtime._text import encodable

_DEEPEST = 100
_LONGEST_INTEGER_BITS = 14_000  # Python refuses to write more than 4,300 digits
# As Python writes one between angle brackets. The second form is what is left when a long repr is cut in the middle.
_ADDRESS = re.compile(r" at 0x[0-9a-f]{6,}(?=[^\n]{0,300}>)| ?0x[0-9a-f]{9,}(?=>)", re.IGNORECASE)
# A key that is short, or that no model was given, is known only by its name.
_SECRET_NAME = re.compile(r"(.*[-_])?(api[-_]?key|authorization|password|secret|(access|auth)[-_]?token)", re.I)


def plain_data(value: Any, _within: tuple[int, ...] = ()) -> Any:
    """A copy made of dicts, lists, text, finite numbers, booleans and None. It never raises."""
    if id(value) in _within or len(_within) > _DEEPEST:
        return _placeholder(value)
    try:
        return _converted(value, (*_within, id(value)))
    except Exception:  # reading an object runs its own code
        return _placeholder(value)


def shown_items(mapping: Any) -> Iterable[tuple[Any, Any]]:
    """Its items. An `LLMConfig` hides its secrets, as it does when it is printed."""
    items: Iterable[tuple[Any, Any]] = getattr(type(mapping), "_masked_settings", lambda same: same)(mapping).items()
    return items


def has_own_text(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__repr__ is not object.__repr__ or kind.__str__ is not object.__str__


def own_text(value: Any) -> str:
    """`str(value)`, less its own address in any form, and those of others as Python writes them."""
    text = without_addresses(str(value))
    for address in (f"{id(value):x}", str(id(value))):
        if address in text.lower():  # seldom, and each pattern has to be compiled
            text = re.sub(rf"(?i)( at)? ?(0x0*)?{address}", "", text)
    return text


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def _converted(value: Any, within: tuple[int, ...]) -> Any:
    match value:
        case None | bool():
            return value
        case Enum():
            return plain_data(value.value, within)
        case str():
            return encodable(redact(str.__str__(value)))
        case int():
            return int(value) if value.bit_length() < _LONGEST_INTEGER_BITS else hex(value)
        case float():
            return float(value) if math.isfinite(value) else None
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(redact(bytes(value).decode("latin-1")).encode("latin-1")).decode()
        case Mapping():
            return {_name(key): plain_data(item, within) for key, item in list(shown_items(value))}
        case list() | tuple() | deque() | Set():
            return [plain_data(item, within) for item in list(value)]
    return plain_data(_simpler(value), within)


def _simpler(value: Any) -> Any:
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        return value.model_json_schema()
    if isinstance(value, type) or inspect.isroutine(value):
        return value.__qualname__
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "generate_reply") and hasattr(value, "name"):  # an agent
        return value.name
    if hasattr(value, "model_dump"):
        return _without_secrets(dumped.items()) if isinstance(dumped := value.model_dump(), dict) else dumped
    if dataclasses.is_dataclass(value):
        return _without_secrets((each.name, getattr(value, each.name)) for each in dataclasses.fields(value))
    if hasattr(value, "getpixel") and hasattr(value, "save"):  # a Pillow image
        value.convert("RGBA").save(png := io.BytesIO(), format="PNG")
        return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    for method in ("tolist", "to_json"):
        if hasattr(value, method):
            return getattr(value, method)()
    return own_text(value) if has_own_text(value) else _without_secrets(vars(value).items())


def _without_secrets(attributes: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    public = ((name, item) for name, item in attributes if not str(name).startswith("_"))
    return {
        name: MASK if isinstance(item, str) and _SECRET_NAME.fullmatch(str(name)) else item for name, item in public
    }


def _name(key: Any) -> str:
    import json

    name = plain_data(key)
    return name if isinstance(name, str) else json.dumps(name)


def _placeholder(value: Any) -> str:
    return f"<<non-serializable: {type(value).__qualname__}>>"
