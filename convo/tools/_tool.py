"""`Tool`: a function, with its schema for the model and its options for running."""

import copy
import inspect
import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, Self

from convo.runtime._drive import await_if_needed, run_blocking, run_with_timeout, sleep
from convo.runtime._errors import Halt, MisuseError
from convo.tools._generators import call_and_collect
from convo.tools._hints import keep_local_names

if TYPE_CHECKING:
    from convo.tools._signature import Signature

_FIRST_RETRY_SECONDS = 0.2
_LONGEST_RETRY_SECONDS = 5.0
_FUNCTION_ATTRIBUTES = ("__code__", "__defaults__", "__kwdefaults__", "__annotations__")
_DEFAULT_OPTIONS = {"timeout": None, "retries": 0, "idempotent": False, "requires_approval": False}


class ToolAgent(Protocol):
    """An agent that tools can be registered with."""

    @property
    def name(self) -> str: ...

    @property
    def function_map(self) -> dict[str, Any]: ...

    def register_for_llm(self) -> Callable[["Tool"], object]: ...

    def register_for_execution(self) -> Callable[["Tool"], object]: ...


class Tool:
    """A function with options for how a model calls it. Use one wherever a function can be registered.

    The function may also be a bound method, a callable object or a `functools.partial`, whose bound arguments are
    hidden from the model. A subclass passes its function to `super().__init__`, and may set `timeout`, `retries`,
    `idempotent` and `requires_approval` as attributes. Calling a tool calls its function, with each `Depends` filled in
    unless you pass that parameter by name.

    The schema is made from the signature:

    - A pydantic model, dataclass, `TypedDict`, `NamedTuple` or enum gives its fields or values, at any depth. Two
      classes of one name are kept apart.
    - `Annotated[int, "text"]` gives a description. `Field(...)`, in `Annotated` or as the default, gives a description,
      bounds and a default.
    - A default that JSON cannot hold, or a `default_factory` that gives a new value each time, is not shown. The
      parameter is still optional.
    - A name that is imported only under `TYPE_CHECKING` accepts any value, unchecked.
    - In an agent's `functions` and a run's `tools`, a parameter named `context_variables` is filled in as if it had the
      type `ContextVariables`.
    - A hint that is a string, as under `from __future__ import annotations`, may name a type that is local to a
      function or a class around the tool. Python forgets a function's local names when it returns, so a factory that
      defines both the type and the function must return `Tool(function)`. Otherwise, offering the function raises a
      `TypeError` that names the type.

    A string result is sent unchanged. Other results, alone or inside another value, become text or JSON:

    - A mapping, pydantic model, dataclass, attrs class, named tuple or database row becomes an object with its fields.
      A repeated column name gets the column's number.
    - A list, set, array, generator or cursor becomes a list. An endless one is cut.
    - A pandas table becomes CSV.
    - Bytes become their text if they are UTF-8, and otherwise Python's `b'...'` form.
    - An object with its own `__str__` or `__repr__` becomes that text. An `LLMConfig` hides its keys.
    - Any other object gives its public attributes and slots, or failing those its properties, its items or
      `<ClassName>`. A function becomes `<function name>`.
    - A value that contains itself becomes `"..."` at the point where it repeats.

    Memory addresses are taken out of objects' text and out of errors. A tool that is a generator, sync or async, is
    read to its end within the call, so `timeout` and `retries` cover it. An async generator inside another value is
    only named.

    Args:
        function: A sync or async function. Its type hints give the schema, and check the model's arguments.
            Given another tool, this one takes its function, and whatever else is not given here.
        name: What the model calls it: up to 64 letters, digits, "_" or "-". The default is the function's name.
        description: Tells the model what it does. The default comes from the function's docstring.
        parameters: A JSON schema to offer in place of the one from the signature.
        timeout: The seconds that each try may take. A sync function cannot be stopped, so it is left running and its
            result is dropped.
        retries: How many more tries follow a failure or a timeout.
        idempotent: Whether a durable run may call it again if a crash cut it short.
        requires_approval: Whether each call waits for a person's yes, whatever the agent's input mode.
        func_or_tool: AG2's name for `function`.
        parameters_json_schema: AG2's name for `parameters`.

    Raises:
        TypeError: If `function` is not callable, or an argument is given under both of its names.
        ValueError: If `name`, `timeout` or `retries` is invalid.

    Example:
        ```python
        def add(a: int, b: int) -> int:
            return a + b

        tool = Tool(add, description="Add two numbers.", timeout=5)
        tool.register_for_llm(assistant)
        tool.register_for_execution(user)
        ```
    """

    # Whether two calls of this tool in one message have to take turns.
    _exclusive = False
    _shares_context = False
    _source: "Tool | None" = None  # the tool that this one was made from
    _last_signature: "Signature | None" = None

    name: str
    timeout: float | None
    retries: int
    idempotent: bool
    requires_approval: bool

    def __init__(
        self,
        function: Callable[..., Any] | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: dict[str, Any] | None = None,
        timeout: float | None = None,
        retries: int = 0,
        idempotent: bool = False,
        requires_approval: bool = False,
        func_or_tool: Callable[..., Any] | None = None,
        parameters_json_schema: dict[str, Any] | None = None,
    ) -> None:
        function = _either(function=function, func_or_tool=func_or_tool)
        parameters = _either(parameters=parameters, parameters_json_schema=parameters_json_schema)
        if not callable(function):
            raise TypeError(f"A tool is made from a function, not from {function!r}.")
        if (timeout is not None and timeout <= 0) or retries < 0:
            raise ValueError(f"timeout must be above 0 and retries at least 0; they are {timeout} and {retries}.")
        if not isinstance(parameters, dict | None):
            raise TypeError(f"A tool's parameters are a JSON schema in a dict, not {type(parameters).__name__}.")
        self._name = check_name(name or name_of(function))
        if isinstance(function, Tool):
            self._source, self._exclusive = function, function._exclusive
            self._shares_context = function._shares_context
            description = function.description if description is None else description
            parameters = parameters or function._parameters
            function = function.function
        elif description is None and func_or_tool is not None and not inspect.getdoc(function):
            description = ""  # AG2 offers a tool that has none
        self.function: Callable[..., Any] = function
        self._origin = function
        self._description: str | None = description
        self._parameters: dict[str, Any] | None = parameters
        self._set_options(timeout=timeout, retries=retries, idempotent=idempotent, requires_approval=requires_approval)
        keep_local_names(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _directly_callable(self)(*args, **kwargs)

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> Any:
            """The function's name, and enough of an async one for `inspect.iscoroutinefunction` to be true."""
            if name == "__name__" and "function" in vars(self):
                return getattr(self.function, name, self.name)
            if name in _FUNCTION_ATTRIBUTES and inspect.iscoroutinefunction(function := vars(self).get("function")):
                return getattr(function, name)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        """A copy works out its signature again. That holds a module's globals, which cannot be copied."""
        return vars(self) | {"_last_signature": None}

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    @property
    def description(self) -> str:
        """What the model is told that the tool does: the text that was given, or else from the function's docstring."""
        return self._signature.description if self._description is None else self._description

    @property
    def schema(self) -> dict[str, Any]:
        """The tool's entry for the `tools` of a request, in OpenAI's format."""
        self._signature.check_injection()
        given = self._parameters
        parameters = self._signature.without_injected(given) if given else self._signature.schema()
        function = {"description": self.description, "name": self.name, "parameters": parameters}
        return {"type": "function", "function": function}

    @property
    def tool_schema(self) -> dict[str, Any]:
        """AG2's name for `schema`."""
        return self.schema

    @property
    def function_schema(self) -> dict[str, Any]:
        """The tool's entry for the `functions` of a request, which is OpenAI's older form."""
        return dict(self.schema["function"])

    @cached_property  # which a subclass may assign
    def func(self) -> Callable[..., Any]:
        """The function, with whatever it `Depends` on filled in. Calling the tool does the same."""
        return _directly_callable(self)

    def register_for_llm(self, agent: ToolAgent) -> None:
        """Offer the tool to the model of `agent`."""
        _checked(agent).register_for_llm()(self)

    def register_for_execution(self, agent: ToolAgent) -> None:
        """Have `agent` run the tool when a model calls it."""
        _checked(agent).register_for_execution()(self)

    def register_tool(self, agent: ToolAgent) -> None:
        """Offer the tool to the model of `agent`, and have that agent run it too."""
        self.register_for_llm(agent)
        self.register_for_execution(agent)

    @property
    def _name(self) -> str:
        """As in AG2, whose subclasses assign this, and may make `name` a property."""
        return str(vars(self)["name"])

    @_name.setter
    def _name(self, name: str) -> None:
        vars(self)["name"] = name

    @cached_property
    def _func(self) -> Callable[..., Any]:
        """AG2's subclasses read this."""
        return _directly_callable(self)

    @property
    def _takes_context(self) -> bool:
        """Whether a call may read or change the context variables, itself or through a dependency."""
        return any("context" in each.injected.values() for each in self._signature.with_providers)

    def _schema_before_edition_4(self) -> dict[str, Any]:
        function = self.schema["function"]
        if self._description is None:  # that of a callable object's `__call__` was not read
            function["description"] = (self._signature._docstring.description or "").strip()
        if not self._parameters:
            function["parameters"] = self._signature.schema_before_edition_4()
        return {"type": "function", "function": function}

    def _sharing_context(self) -> Self:
        """A copy whose `context_variables` is injected whatever its annotation; or this tool, if it is the same."""
        if "context_variables" not in self._signature.declared.keys() - self._signature.injected.keys():
            return self
        sharing = copy.copy(self)
        sharing._shares_context = True
        return sharing

    def _set_options(self, **options: Any) -> None:
        """An option that is not given keeps what a subclass has already set, or what the source tool has."""
        for option, value in options.items():
            if value == _DEFAULT_OPTIONS[option]:
                value = vars(self).get(option, getattr(self._source, option, value))
            setattr(self, option, value)

    @property
    def _signature(self) -> "Signature":
        if self._last_signature is None or self._last_signature.function is not self.function:
            from convo.tools._signature import Signature

            self._last_signature = Signature(self.function, shares_context=self._shares_context)
        return self._last_signature

    async def _run(self, arguments: dict[str, Any], agent: Any = None) -> Any:
        """Call the function with a model's arguments, on behalf of `agent`. What it yields is returned as a list."""
        from convo.tools._injection import injected_call

        call = partial(self._invoke, injected_call(self._signature, self._signature.validate(arguments), agent))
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
        if self._source is not None:
            return await as_tool(self._source, timeout=self.timeout)._invoke(call)
        call = partial(call_and_collect, call)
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
    if "function" not in vars(function):
        raise MisuseError(f"{type(function).__name__}.__init__ must call super().__init__().")
    checked, tool = Tool(function.function, **{"name": function.name, **given}), copy.copy(function)
    for attribute in (f"_{option}" if option in ("name", "description") else option for option in given):
        setattr(tool, attribute, getattr(checked, attribute))
    return tool


def described_schema(tool: Tool) -> dict[str, Any]:
    """Return the tool's schema, or raise `TypeError` if a parameter's type hint is missing or cannot be found."""
    if tool._parameters is None:
        tool._signature.check_names()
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


def _directly_callable(tool: Tool) -> Callable[..., Any]:
    from convo.tools._injection import with_dependencies

    return with_dependencies(tool._signature) if tool._signature.providers else tool.function


def _either(**given: Any) -> Any:
    """The value of an argument that has two names."""
    first, second = given.values()
    if first is not None and second is not None:
        raise TypeError(f"{' and '.join(given)} mean the same. Pass only one of them.")
    return second if first is None else first


def _checked(agent: ToolAgent) -> ToolAgent:
    if not hasattr(agent, "register_for_llm"):
        raise TypeError(f"A tool is registered with one agent, not with {type(agent).__name__}.")
    return agent


def check_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"Invalid name for a tool: {name!r}. Pass a name of up to 64 letters, digits, '_' or '-'.")
    return name
