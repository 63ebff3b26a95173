"""`Tool`: a function, with its schema for the model and its options for running."""

import copy
import inspect
import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from convo.runtime._drive import await_if_needed, run_blocking, run_with_timeout, sleep
from convo.runtime._errors import Halt

if TYPE_CHECKING:
    from convo.tools._signature import Signature

_FIRST_RETRY_SECONDS = 0.2
_LONGEST_RETRY_SECONDS = 5.0
_FUNCTION_ATTRIBUTES = ("__code__", "__defaults__", "__kwdefaults__", "__annotations__")


class Tool:
    """A function with options for how a model calls it. Use one wherever a function can be registered.

    Args:
        function: A sync or async function. Its type hints give the schema, and check the model's arguments.
        name: What the model calls it: up to 64 letters, digits, "_" or "-". The default is the function's name.
        description: Tells the model what it does. The default comes from the function's docstring.
        parameters: A JSON schema to offer in place of the one from the signature.
        timeout: The seconds that each try may take. A sync function cannot be stopped, so it is left running and its
            result is dropped.
        retries: How many more tries follow a failure or a timeout.
        idempotent: Whether a durable run may call it again if a crash cut it short.
        requires_approval: Whether each call waits for a person's yes, whatever the agent's input mode.

    Raises:
        TypeError: If `function` is not callable.
        ValueError: If `name`, `timeout` or `retries` is invalid.

    Example:
        def add(a: int, b: int) -> int:
            return a + b

        tool = Tool(add, description="Add two numbers.", timeout=5)
        assistant.register_for_llm()(tool)
        user.register_for_execution()(tool)
    """

    # Whether two calls of this tool in one message have to take turns.
    _exclusive = False

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: dict[str, Any] | None = None,
        timeout: float | None = None,
        retries: int = 0,
        idempotent: bool = False,
        requires_approval: bool = False,
    ) -> None:
        if not callable(function):
            raise TypeError(f"A tool is made from a function, not from {function!r}.")
        if (timeout is not None and timeout <= 0) or retries < 0:
            raise ValueError(f"timeout must be above 0 and retries at least 0; they are {timeout} and {retries}.")
        self.function = self._origin = function
        self.name = check_name(name or name_of(function))
        self.timeout = timeout
        self.retries = retries
        self.idempotent = idempotent
        self.requires_approval = requires_approval
        self._description = description
        self._parameters = parameters

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            """The function's name, and enough of an async one for `inspect.iscoroutinefunction` to be true."""
            if name == "__name__" and "function" in vars(self):
                return getattr(self.function, name, self.name)
            if name in _FUNCTION_ATTRIBUTES and inspect.iscoroutinefunction(function := vars(self).get("function")):
                return getattr(function, name)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    @property
    def description(self) -> str:
        """What the model is told that the tool does: the text that was given, or else from the function's docstring."""
        return self._signature.description if self._description is None else self._description

    @property
    def schema(self) -> dict[str, Any]:
        """The tool's entry for the `tools` of a request, in OpenAI's format."""
        parameters = self._parameters or self._signature.schema()
        function = {"description": self.description, "name": self.name, "parameters": parameters}
        return {"type": "function", "function": function}

    @cached_property
    def _signature(self) -> "Signature":
        from convo.tools._signature import Signature

        return Signature(self.function)

    async def _run(self, arguments: dict[str, Any]) -> Any:
        args, kwargs = self._signature.bind(arguments)
        call = partial(self._invoke, partial(self.function, *args, **kwargs))
        for attempt in range(self.retries):
            try:
                return await self._call_with_timeout(call)
            except Halt:
                raise
            except Exception:
                await sleep(min(_FIRST_RETRY_SECONDS * 2**attempt, _LONGEST_RETRY_SECONDS))
        return await self._call_with_timeout(call)

    async def _call_with_timeout(self, call: Callable[[], Any]) -> Any:
        if self.timeout is None:
            return await call()
        try:
            return await run_with_timeout(self.timeout, call)
        except TimeoutError as error:
            raise TimeoutError(str(error) or f"{self.name} timed out after {self.timeout:g} s.") from None

    async def _invoke(self, call: Callable[[], Any]) -> Any:
        result = call() if inspect.iscoroutinefunction(self.function) else await run_blocking(call)
        if self.timeout is not None and inspect.isawaitable(result):
            import asyncio

            result = asyncio.wait_for(result, self.timeout)  # so that it is cancelled in a sync chat too
        return await await_if_needed(result)


def as_tool(function: Callable[..., Any], **options: Any) -> Tool:
    """A tool for a function, or a copy of a tool, with those of the options that are not None."""
    given = {option: value for option, value in options.items() if value is not None}
    if not isinstance(function, Tool):
        return Tool(function, **{"description": getattr(function, "_description", None), **given})
    checked, tool = Tool(function.function, **{"name": function.name, **given}), copy.copy(function)
    for attribute in ("_description" if option == "description" else option for option in given):
        setattr(tool, attribute, getattr(checked, attribute))
    return tool


def described_schema(tool: Tool) -> dict[str, Any]:
    """Return the tool's schema, or raise `TypeError` if a required parameter has no type hint."""
    if tool._parameters is None and (names := tool._signature.unannotated):
        raise TypeError(f"Add type hints to {tool.name}, so that the model knows what to pass for: {', '.join(names)}.")
    return tool.schema


def name_of(function: Any) -> str:
    """Return a function's tool name. One from an earlier registration wins, so that stacked decorators agree."""
    if isinstance(function, Tool):
        return function.name
    if isinstance(given := getattr(function, "_name", None), str) and inspect.isroutine(function):
        return given
    if isinstance(function, partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def check_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"Invalid name for a tool: {name!r}. Pass a name of up to 64 letters, digits, '_' or '-'.")
    return name
