"""Functions that a model can call."""

from typing import TYPE_CHECKING

from convo.runtime._imports import lazy_exports
from convo.tools._tool import Tool

if TYPE_CHECKING:
    from convo.tools._mcp import MCPServer
else:
    __getattr__ = lazy_exports(__name__, {"MCPServer": "convo.tools._mcp"})

__all__ = ["MCPServer", "Tool"]
