"""Functions that a model can call."""

import sys
from types import ModuleType
from typing import TYPE_CHECKING

from convo.runtime._imports import lazy_exports
from convo.tools.dependency_injection import BaseContext, ChatContext, Depends
from convo.tools.tool import Tool, tool
from convo.tools.toolkit import Toolkit

if TYPE_CHECKING:
    from convo.function_utils import get_function_schema, load_basemodels_if_needed, serialize_to_str
    from convo.tools._mcp import MCPServer
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "MCPServer": "convo.tools._mcp",
            "get_function_schema": "convo.function_utils",
            "load_basemodels_if_needed": "convo.function_utils",
            "serialize_to_str": "convo.function_utils",
        },
    )

__all__ = [
    "BaseContext",
    "ChatContext",
    "Depends",
    "MCPServer",
    "Tool",
    "Toolkit",
    "get_function_schema",
    "load_basemodels_if_needed",
    "serialize_to_str",
    "tool",
]


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Keep `tool` the decorator: importing `autogen.tools.tool` would put the module of that name in its place."""
        if not (name == "tool" and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
