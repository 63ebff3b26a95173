"""Lets pydantic read a `typing.TypedDict`, which on Python 3.11 it accepts only from `typing_extensions`."""

import dataclasses
import sys
import types
import typing
from contextlib import suppress
from typing import Any, Generic, NotRequired, Required, get_args, get_origin, get_type_hints

import typing_extensions

_HOOK = "__get_pydantic_core_schema__"


def admit_typed_dicts(hint: Any, local_names: dict[str, Any]) -> None:
    """Give each one in `hint` pydantic's hook. Swapping them would not reach one in a field of a dataclass."""
    if sys.version_info >= (3, 12):
        return
    waiting, seen = [hint], set()
    while waiting:
        each = waiting.pop()
        waiting.extend(get_args(each))
        kind = get_origin(each) or each
        if not isinstance(kind, type) or kind in seen:
            continue
        seen.add(kind)
        if dataclasses.is_dataclass(kind) or issubclass(kind, dict | tuple):
            with suppress(NameError):  # pydantic will name it
                fields = _fields(kind, local_names)
                waiting.extend(fields.values())
                if typing.is_typeddict(kind) and _HOOK not in vars(kind):
                    _stand_in_for(kind, fields)


def _fields(kind: type, local_names: dict[str, Any]) -> dict[str, Any]:
    return get_type_hints(kind, localns=local_names | {kind.__name__: kind}, include_extras=True)


def _stand_in_for(kind: Any, fields: dict[str, Any]) -> None:
    marked = {
        name: NotRequired[hint]
        if name in kind.__optional_keys__ and get_origin(hint) not in (Required, NotRequired)
        else hint
        for name, hint in fields.items()
    }
    body = {
        name: getattr(kind, name) for name in ("__module__", "__doc__", "__pydantic_config__") if name in vars(kind)
    }
    variables = getattr(kind, "__parameters__", ())
    bases = (typing_extensions.TypedDict, *([Generic[variables]] if variables else []))  # type: ignore[index]
    twin: Any = types.new_class(
        kind.__name__, bases, exec_body=lambda names: names.update(body, __annotations__=marked)
    )

    def core_schema(source: Any, handler: Any) -> Any:
        return handler.generate_schema(twin[get_args(source)] if get_args(source) else twin)

    setattr(kind, _HOOK, staticmethod(core_schema))
