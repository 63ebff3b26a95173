"""What agents can do. An action is a `convo.Tool`, and any tool or function serves as an action."""

from convo.layers.actions._action import ActionExecutor, BaseAction, tool_api
from convo.layers.actions._python import PythonInterpreter
from convo.layers.schema import ActionReturn, ActionStatusCode

__all__ = ["ActionExecutor", "ActionReturn", "ActionStatusCode", "BaseAction", "PythonInterpreter", "tool_api"]
