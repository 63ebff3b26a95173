"""The part of an agent that offers tools to its model, and runs tools for others."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar

from convo.agents import _tool_reply
from convo.agents._model_user import ModelUser
from convo.agents._protocols import Agent
from convo.agents._reply_functions import Verdict
from convo.runtime._drive import run_async, run_sync
from convo.runtime._errors import MisuseError
from convo.runtime._messages import MessageDict
from convo.tools._tool import Tool, as_tool, check_name, described_schema

F = TypeVar("F", bound=Callable[..., Any])
V = TypeVar("V")


def _by_name(function_map: Mapping[str, V]) -> Iterable[tuple[str, V]]:
    if not hasattr(function_map, "items"):
        raise MisuseError('function_map is a dict of functions by name, such as {"add": add}.')
    return function_map.items()


class ToolUser(ModelUser):
    def _set_up_tools(self, function_map: Mapping[str, Callable[..., Any]] | None, parallel: bool | None) -> None:
        self._function_map = {check_name(name): function for name, function in _by_name(function_map or {})}
        self._tools: dict[str, Tool] = {}
        self._offered: set[str] = set()
        self.parallel_tools = parallel

    @property
    def function_map(self) -> dict[str, Callable[..., Any]]:
        return self._function_map

    def can_execute_function(self, name: str | list[str]) -> bool:
        return all(each in self._function_map for each in (name if isinstance(name, list) else [name]))

    def register_function(self, function_map: Mapping[str, Callable[..., Any] | None]) -> None:
        """Run these functions, and offer them to any partner whose model has no tools. None removes one."""
        for name, function in _by_name(function_map):
            if function is not None:
                self._add_function(name, function)
                self._offered.add(name)
            elif self._function_map.pop(name, None) is None:
                warnings.warn(f"{self.name} has no function {name!r} to remove.", stacklevel=2)

    def register_for_execution(
        self,
        name: str | None = None,
        *,
        timeout: float | None = None,
        retries: int | None = None,
        idempotent: bool | None = None,
        requires_approval: bool | None = None,
    ) -> Callable[[F], F]:
        """A decorator: this agent runs the function when a model calls it. See `Tool` for the options."""

        def register(function: F) -> F:
            tool = as_tool(
                function,
                name=name,
                timeout=timeout,
                retries=retries,
                idempotent=idempotent,
                requires_approval=requires_approval,
            )
            self._add_function(tool.name, tool)
            self._offered.discard(tool.name)
            _remember(function, _name=name)
            return function

        return register

    def register_for_llm(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        api_style: Literal["tool", "function"] = "tool",
    ) -> Callable[[F], F]:
        """A decorator: this agent's model may call the function. Its docstring serves as the description."""

        def register(function: F) -> F:
            if api_style not in ("tool", "function"):
                raise ValueError(f"api_style is 'tool' or 'function', not {api_style!r}.")
            tool = as_tool(function, name=name, description=description)
            if tool._description is None and not tool.description:
                raise ValueError(f"The model needs to know what {tool.name} does. Add a description or a docstring.")
            if api_style == "tool":
                self.update_tool_signature(described_schema(tool), is_remove=False)
            else:
                self.update_function_signature(described_schema(tool)["function"], is_remove=False)
            _remember(function, _name=name, _description=description)
            return function

        return register

    def update_tool_signature(self, tool_sig: str | dict[str, Any], is_remove: bool | None) -> None:
        """Add or replace a tool's schema, or remove the one of that name."""
        self._update_schemas("tools", tool_sig, is_remove)

    def update_function_signature(self, func_sig: str | dict[str, Any], is_remove: bool | None) -> None:
        self._update_schemas("functions", func_sig, is_remove)

    def execute_function(self, func_call: MessageDict, verbose: bool = False) -> tuple[bool, MessageDict]:
        """Whether the call succeeded, and the message with its result or error."""
        return run_sync(_tool_reply.execute(self, func_call, verbose))

    async def a_execute_function(self, func_call: MessageDict) -> tuple[bool, MessageDict]:
        return await run_async(_tool_reply.execute(self, func_call))

    def generate_tool_calls_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        return run_sync(_tool_reply.answer_tool_calls(self, self._messages_for(messages, sender), sender, config))

    async def a_generate_tool_calls_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        return await run_async(
            _tool_reply.answer_tool_calls(self, self._messages_for(messages, sender), sender, config)
        )

    def generate_function_call_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        return run_sync(_tool_reply.answer_function_call(self, self._messages_for(messages, sender), sender, config))

    async def a_generate_function_call_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        messages = self._messages_for(messages, sender)
        return await run_async(_tool_reply.answer_function_call(self, messages, sender, config))

    def _add_function(self, name: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"function_map[{name!r}] must be a function, not {function!r}.")
        if check_name(name) in self._function_map:
            warnings.warn(f"{self.name} already has a function {name!r}, which this one replaces.", stacklevel=3)
        self._function_map[name] = function

    def _tool(self, name: str) -> Tool | None:
        """The tool for what `function_map`, which programs edit, holds now."""
        function = self._function_map.get(name)
        if function is None or isinstance(function, Tool):
            return function
        if name not in self._tools or self._tools[name].function is not function:
            self._tools[name] = as_tool(function, name=name)
        return self._tools[name]

    def _offered_tools(self) -> list[dict[str, Any]]:
        offered = ((name, self._tool(name)) for name in self._function_map if name in self._offered)
        return [(tool if tool.name == name else as_tool(tool, name=name)).schema for name, tool in offered if tool]

    def _borrowed_tools(self, sender: Agent | None) -> list[dict[str, Any]]:
        offered = sender._offered_tools() if isinstance(sender, ToolUser) else []
        entries = getattr(self.client, "_entries", ())
        return [] if offered and any(entry.tools or entry.functions for entry in entries) else offered

    def _update_schemas(self, kind: str, schema: str | dict[str, Any], is_remove: bool | None) -> None:
        client = self._client_for(f"be offered {kind}")
        if not is_remove and not isinstance(schema, dict):
            raise ValueError(f"A schema to add must be a dict, not {schema!r}.")
        config = self.llm_config or {}
        name = schema if isinstance(schema, str) else _name_in(schema)
        held = config.get(kind) or []
        others = [each for each in held if _name_in(each) != name]
        if is_remove and len(others) == len(held):
            raise MisuseError(f"{self.name} has no {name!r} to remove among its {kind}.")
        if not is_remove and len(others) < len(held):
            warnings.warn(f"{self.name} already offers {name!r}, which this schema replaces.", stacklevel=4)
        config[kind] = others if is_remove else [*others, schema]
        if not config[kind]:
            del config[kind]
        client._configure(config)


def register_function(
    f: Callable[..., Any],
    *,
    caller: ToolUser,
    executor: ToolUser,
    name: str | None = None,
    description: str | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    idempotent: bool | None = None,
    requires_approval: bool | None = None,
) -> None:
    """Let the model of `caller` call `f`, and have `executor` run it. See `Tool` for the options."""
    tool = as_tool(f, name=name, description=description, timeout=timeout, retries=retries)
    caller.register_for_llm()(tool)
    executor.register_for_execution(idempotent=idempotent, requires_approval=requires_approval)(tool)


def _name_in(schema: dict[str, Any]) -> str:
    """A provider's own tools, such as web search, have a type and no name."""
    name = schema.get("function", schema).get("name")
    if name is None and schema.get("type", "function") != "function":
        return str(schema["type"])
    return check_name(name)


def _remember(function: Callable[..., Any], **given: str | None) -> None:
    """Leave what was given on the function, for the next decorator in the stack."""
    if inspect.isfunction(function):
        vars(function).update({attribute: value for attribute, value in given.items() if value is not None})
