"""Actions, which are tools written as classes, and the executor that runs them through the engine's tool loop."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Any, cast

from pydantic.alias_generators import to_snake

from convo.agents._conversable import ConversableAgent
from convo.agents._tool_calls import BadCall, call_of, call_tool, perform_calls
from convo.layers._calls import acting_agent
from convo.layers.schema import ActionReturn, ActionStatusCode, AgentMessage
from convo.runtime._drive import run_async, run_sync
from convo.runtime._effects import ToolOutcome
from convo.runtime._errors import Halt, MisuseError
from convo.runtime._messages import MessageDict
from convo.runtime._text import clip
from convo.tools._results import error_text, result_text
from convo.tools._tool import Tool, as_tool, name_of

_TOOL_OPTIONS = ("name", "timeout", "retries", "idempotent", "requires_approval")


class BaseAction(Tool):
    """A tool written as a class. Define `run`, whose signature gives the arguments.

    `run` may be async, and returns an `ActionReturn` or a plain result. The action's name is the class's in snake case,
    without a final "Action".

    Args:
        description: Tells the model what the action is for. The default is the `desc` attribute, or else the docstring
            of `run` or of the class.
        **options: Those of `Tool`. `name`, `timeout`, `retries`, `idempotent` and `requires_approval` may also be
            attributes of the class.

    Raises:
        MisuseError: If the class has no `run`.

    Example:
        class WordCountAction(BaseAction):
            desc = "Count the words in a text."

            def run(self, text: str) -> int:
                return len(text.split())

        ActionExecutor([WordCountAction()]).forward("word_count", {"text": "one two"}).result  # 2
    """

    desc: str | None = None
    run: Callable[..., Any]

    def __init__(self, description: str | None = None, **options: Any) -> None:
        kind = type(self).__name__
        if not callable(getattr(self, "run", None)):
            raise MisuseError(f"{kind} must define run(self, ...).")
        preset = {option: getattr(self, option) for option in _TOOL_OPTIONS if hasattr(self, option)}
        name = to_snake(kind.lstrip("_").removesuffix("Action") or kind)
        super().__init__(self.run, description=description, **{"name": name, **preset, **options})

    @property
    def description(self) -> str:
        """What the model is told that the action does. It can be assigned."""
        of_class = inspect.cleandoc(type(self).__doc__ or "")
        return self._description or self.desc or self._signature.description or of_class

    @description.setter
    def description(self, description: str) -> None:
        self._description = description

    async def _invoke(self, call: Callable[[], Any]) -> Any:
        return _result_or_raise(await super()._invoke(call))


class ActionFailed(Exception):
    """Raised when an action returns a failure, so that it is retried and reported like any tool's error."""

    def __init__(self, problem: str, state: int) -> None:
        super().__init__(problem)
        self.state = state or ActionStatusCode.API_ERROR


def _result_or_raise(value: Any) -> Any:
    if not isinstance(value, ActionReturn):
        return value
    if value._problem:
        raise ActionFailed(value._problem, value.state)
    return value.result


def tool_api(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A decorator that turns `function` into an action. Write `@tool_api`, or `@tool_api(timeout=5)`.

    It accepts the options of `Tool`. On the `run` method of a class it changes nothing.

    Raises:
        MisuseError: If it decorates any other method, or is given options for `run`.
    """
    if function is None:
        return partial(tool_api, **options)
    if next(iter(inspect.signature(function).parameters), None) != "self":
        return _FunctionAction(function, **{"name": name_of(function), **options})
    if options or function.__name__ != "run":
        raise MisuseError(f"{function.__qualname__}: a class is one action, its run. Its options go to __init__.")
    return function


class _FunctionAction(BaseAction):
    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.run = function
        super().__init__(**options)


class _Outcome(ToolOutcome, total=False):
    """A tool's outcome, with the extra fields needed to rebuild an `ActionReturn` from a journal."""

    state: int
    is_text: bool


class ActionExecutor:
    """Holds actions by name, and runs them. An action's error is returned as a result, not raised.

    Args:
        actions: An action, a tool or a function; or several, in a list or another executor.

    Example:
        def add(a: int, b: int) -> int:
            return a + b

        ActionExecutor([add]).forward("add", {"a": 1, "b": 2}).result  # 3
    """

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
        """Add `action`, which is an action, a tool or a function; or several, in a list or another executor.

        Raises:
            MisuseError: If it is a class and not an instance, or another action has its name.
        """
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
        """Return the name, description and parameter schema of each action."""
        return [tool.schema["function"] for tool in self.actions.values()]

    def forward(self, name: str, parameters: Any = None) -> ActionReturn:
        """Run one action.

        Args:
            name: The action's name.
            parameters: A dict or JSON text. For an action that needs just one argument, the bare value will do.

        Returns:
            The result, or the error in `errmsg`. An unknown name and bad arguments are reported there too.
        """
        return run_sync(self._run([self._function_call(name, parameters)]))[0]

    async def aforward(self, name: str, parameters: Any = None) -> ActionReturn:
        """The async form of `forward`: run the action called `name` with `parameters`."""
        return (await run_async(self._run([self._function_call(name, parameters)])))[0]

    def _function_call(self, name: str, given: Any) -> MessageDict:
        arguments = {} if given in (None, "") else _parse_if_json(given)
        schema = self.actions[name].schema["function"]["parameters"] if name in self.actions else {}
        wanted = schema.get("required") or list(schema.get("properties", ()))
        is_broken = isinstance(arguments, str) and arguments.startswith('{"')
        if not isinstance(arguments, dict) and len(wanted) == 1 and not is_broken:
            arguments = {wanted[0]: arguments if isinstance(arguments, str) else given}
        return {"name": name, "arguments": arguments}

    async def _run(self, functions: list[MessageDict], ids: Iterable[str] = ()) -> list[ActionReturn]:
        agent = acting_agent.get() or ConversableAgent(type(self).__name__, llm_config=False, silent=True)
        attempt = partial(self._attempt, agent)
        calls = [
            call_of(agent, each, self.actions.get(each["name"]), partial(attempt, each), call_id)
            for each, call_id in zip_longest(functions, ids)
        ]
        outcomes = await perform_calls(calls, agent.parallel_tools)
        return [
            _action_return(each, cast("_Outcome", outcome)) for each, outcome in zip(functions, outcomes, strict=True)
        ]

    async def _attempt(self, agent: Any, function: MessageDict) -> _Outcome:
        try:
            value = _result_or_raise(await call_tool(agent, function, self.actions.get(function["name"]), self.actions))
            output = clip(result_text(value))
        except Halt:
            raise
        except (Exception, SystemExit) as error:
            default = ActionStatusCode.ARGS_ERROR if isinstance(error, BadCall) else ActionStatusCode.API_ERROR
            state = error.state if isinstance(error, ActionFailed) else default
            return _Outcome(succeeded=False, output=clip(error_text(error)), next_speaker=None, state=state)
        return _Outcome(succeeded=True, output=output, next_speaker=None, is_text=isinstance(value, str))


def _action_return(function: MessageDict, outcome: _Outcome) -> ActionReturn:
    """Build the result from the recorded outcome alone, so that a resumed run sees what the first run saw."""
    returned, output = (
        ActionReturn(args=_parse_if_json(function["arguments"]), type=function["name"]),
        outcome["output"],
    )
    if outcome["succeeded"]:
        returned.result = output if outcome.get("is_text") else _parse_if_json(output)
    else:
        returned.errmsg = output.removeprefix("Error: ")
        returned.state = outcome.get("state", ActionStatusCode.API_ERROR)
        with suppress(ValueError):  # an action may have codes of its own
            returned.state = ActionStatusCode(returned.state)
    return returned


def _parse_if_json(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value, strict=False)
    return value
