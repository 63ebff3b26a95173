"""What agents can do. An action is a `convo.Tool`, and any tool or function serves as an action."""

from typing import TYPE_CHECKING

from convo.layers._lagent_names import other_names
from convo.layers.actions._action import AsyncActionMixin, BaseAction, tool_api
from convo.layers.actions._browser import AsyncWebBrowser, WebBrowser
from convo.layers.actions._executor import ActionExecutor, AsyncActionExecutor
from convo.layers.actions._ipython import (
    AsyncIPythonInteractive,
    AsyncIPythonInterpreter,
    IPythonInteractive,
    IPythonInteractiveManager,
    IPythonInterpreter,
)
from convo.layers.actions._python import AsyncPythonInterpreter, PythonInterpreter
from convo.layers.actions.parser import BaseParser, JsonParser, TupleParser
from convo.layers.schema import ActionReturn, ActionStatusCode

__all__ = [
    "ActionExecutor",
    "ActionReturn",
    "ActionStatusCode",
    "AsyncActionExecutor",
    "AsyncActionMixin",
    "AsyncIPythonInteractive",
    "AsyncIPythonInterpreter",
    "AsyncPythonInterpreter",
    "AsyncWebBrowser",
    "BaseAction",
    "BaseParser",
    "IPythonInteractive",
    "IPythonInteractiveManager",
    "IPythonInterpreter",
    "JsonParser",
    "PythonInterpreter",
    "TupleParser",
    "WebBrowser",
    "tool_api",
]

if not TYPE_CHECKING:
    __getattr__ = other_names(__name__)
