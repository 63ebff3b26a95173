"""A set of actions, which are run as the tool calls of any other agent are."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, cast

from convo.agents._conversable import ConversableAgent
from convo.agents._tool_calls import BadCall, call_of, call_tool, perform_calls
from convo.layers._acting import acting
from convo.layers.actions._action import ActionFailed, unwrapped
from convo.layers.schema import ActionReturn, ActionStatusCode, AgentMessage
from convo.runtime._drive import run_async, run_sync
from convo.runtime._effects import ToolOutcome
from convo.runtime._errors import Halt, MisuseError
from convo.runtime._messages import MessageDict
from convo.runtime._text import clip
from convo.tools._results import error_text, result_text
from convo.tools._tool import Tool, as_tool


class _Outcome(ToolOutcome, total=False):
    """With what it takes to make an `ActionReturn` again from a journal."""

    state: int
    is_text: bool


class ActionExecutor:
    """Holds actions, tools and functions by name. Whatever goes wrong in one is a result, not an exception."""

    def __init__(self, actions: Any = ()) -> None:
        self.actions: dict[str, Tool] = {}
        self.add_action(actions)

    def __contains__(self, name: str) -> bool:
        return name in self.actions

    def __call__(self, message: AgentMessage, session_id: Any = 0) -> AgentMessage:
        """Run the action in a message whose content is {"name": ..., "parameters": ...}, and reply with its return."""
        call = getattr(message, "content", None)
        if not isinstance(call, Mapping) or "name" not in call:
            raise MisuseError('Pass AgentMessage(content={"name": ..., "parameters": ...}), or use forward(name, ...).')
        return AgentMessage(sender=type(self).__name__, content=self.forward(call["name"], call.get("parameters")))

    def add_action(self, action: Any) -> None:
        """Add an action, a tool or a function; or several, in a list or another executor."""
        if isinstance(action, ActionExecutor):
            action = action.actions.values()
        if isinstance(action, Iterable) and not isinstance(action, str | Mapping):
            for each in list(action):
                self.add_action(each)
            return
        if isinstance(action, type):
            raise MisuseError(f"An action is an object, not a class. Write {action.__name__}().")
        if isinstance(action, Tool) and not hasattr(action, "function"):
            raise MisuseError(f"{type(action).__name__}.__init__ must call super().__init__().")
        tool = action if isinstance(action, Tool) else as_tool(action)
        if self.actions.setdefault(tool.name, tool) is not tool:
            raise MisuseError(f"Two actions are named {tool.name!r}. Give one of them another name.")

    def description(self) -> list[dict[str, Any]]:
        """The name, description and parameters of each action."""
        return [tool.schema["function"] for tool in self.actions.values()]

    def forward(self, name: str, parameters: Any = None) -> ActionReturn:
        """`parameters` is a dict, or JSON text; or, for an action that needs one argument, its bare value."""
        return run_sync(self._run([self._call(name, parameters)]))[0]

    async def aforward(self, name: str, parameters: Any = None) -> ActionReturn:
        return (await run_async(self._run([self._call(name, parameters)])))[0]

    def _call(self, name: str, given: Any) -> MessageDict:
        arguments = {} if given in (None, "") else _decoded(given)
        schema = self.actions[name].schema["function"]["parameters"] if name in self.actions else {}
        wanted = schema.get("required") or list(schema.get("properties", ()))
        is_broken = isinstance(arguments, str) and arguments.startswith('{"')
        if not isinstance(arguments, dict) and len(wanted) == 1 and not is_broken:
            arguments = {wanted[0]: arguments if isinstance(arguments, str) else given}
        return {"name": name, "arguments": arguments}

    async def _run(self, functions: list[MessageDict]) -> list[ActionReturn]:
        agent = acting.get() or ConversableAgent(type(self).__name__, silent=True)
        attempt = partial(self._attempt, agent)
        calls = [call_of(agent, each, self.actions.get(each["name"]), partial(attempt, each)) for each in functions]
        outcomes = await perform_calls(calls, agent.parallel_tools)
        return [_returned(each, cast("_Outcome", outcome)) for each, outcome in zip(functions, outcomes, strict=True)]

    async def _attempt(self, agent: Any, function: MessageDict) -> _Outcome:
        try:
            value = unwrapped(await call_tool(agent, function, self.actions.get(function["name"]), self.actions))
            output = clip(result_text(value))
        except Halt:
            raise
        except (Exception, SystemExit) as error:
            usual = ActionStatusCode.ARGS_ERROR if isinstance(error, BadCall) else ActionStatusCode.API_ERROR
            state = error.state if isinstance(error, ActionFailed) else usual
            return _Outcome(succeeded=False, output=clip(error_text(error)), next_speaker=None, state=state)
        return _Outcome(succeeded=True, output=output, next_speaker=None, is_text=isinstance(value, str))


def _returned(function: MessageDict, outcome: _Outcome) -> ActionReturn:
    """Made from the outcome alone, so that a resumed run sees just what the first one saw."""
    returned, output = ActionReturn(args=_decoded(function["arguments"]), type=function["name"]), outcome["output"]
    if outcome["succeeded"]:
        returned.result = output if outcome.get("is_text") else _decoded(output)
    else:
        returned.errmsg = output.removeprefix("Error: ")
        returned.state = outcome.get("state", ActionStatusCode.API_ERROR)
        with suppress(ValueError):  # an action may have codes of its own
            returned.state = ActionStatusCode(returned.state)
    return returned


def _decoded(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value, strict=False)
    return value
