"""Actions, which are tools written as classes, and toolkits, which are classes with several."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, ClassVar

from pydantic.alias_generators import to_snake

from convo.layers.actions._description import DescriptionOptions, describe, named_parameters, type_name
from convo.layers.actions._running import ActionCall, arguments_for, parse_if_json, result_or_raise, run_calls
from convo.layers.actions._running import ActionFailed as ActionFailed  # stored journals name it here
from convo.layers.actions.parser import BaseParser, JsonParser, ParseError
from convo.layers.schema import ActionReturn, _are_parts
from convo.models._wire import wire_name
from convo.runtime._annotations import signature_of
from convo.runtime._drive import is_replaced, run_async, run_sync
from convo.runtime._errors import MisuseError
from convo.tools._tool import Tool, name_of

_RUN_OPTIONS = ("timeout", "retries", "idempotent", "requires_approval")
_MARK = "_tool_api_options"  # an attribute of each method that `tool_api` has decorated


class BaseAction(Tool):
    """A tool written as a class. Define `run`, whose signature gives the arguments.

    `run` may be async, and returns an `ActionReturn` or a plain result. The action's name is the class's in snake case,
    without a final "Action". An executor also knows it by the name of the class.

    A class that marks other methods with `tool_api` is a toolkit. It keeps the name of its class, and an executor
    offers each of those methods as "Class.method".

    A toolkit's options hold for each method that has none of its own. Servers allow no dot in a tool's name, so
    `FuncCall` and `as_tools()` name the methods "Class_method".

    An action's own `self.timeout` is also its time limit as a tool. A failure that it returns is retried like one that
    it raises.

    Args:
        description: Tells the model what the action is for. The default is the `desc` attribute, or else the docstring
            of `run` or of the class. A dict in the form of `api_description` replaces the keys that it has.
        parser: The class that reads the action's input. The default is `JsonParser`.
        **options: Those of `Tool`. `name`, `timeout`, `retries`, `idempotent` and `requires_approval` may also be
            attributes of the class.

    Raises:
        MisuseError: If the class has neither `run` nor a marked method, or has marked both.

    Example:
        ```python
        class WordCountAction(BaseAction):
            desc = "Count the words in a text."

            def run(self, text: str) -> int:
                return len(text.split())

        ActionExecutor([WordCountAction()]).forward("word_count", {"text": "one two"}).result  # 2
        ```
    """

    desc: str | None = None
    run: Callable[..., Any]

    _keeps_class_name: ClassVar[bool] = False
    _other_argument_names: ClassVar[tuple[str, ...]] = ()  # those that `_from_lagent_arguments` translates
    _given_description: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self, description: str | Mapping[str, Any] | None = None, parser: type[BaseParser] = JsonParser, **options: Any
    ) -> None:
        kind, self._marked_options = type(self).__name__, _marked_methods(type(self))
        if self.is_toolkit and "run" in self._marked_options:
            raise MisuseError(f"{kind} marks run and other methods with tool_api. For a toolkit, rename run.")
        if not self.is_toolkit and not callable(getattr(self, "run", None)):
            raise MisuseError(f"{kind} must define run(self, ...), or mark its methods with @tool_api.")
        preset = {option: getattr(self, option) for option in ("name", *_RUN_OPTIONS) if hasattr(self, option)}
        if isinstance(description, Mapping):
            self._given_description = description
            preset |= {"name": description["name"]} if "name" in description else {}
            description = description.get("description")
        options = {"name": self._default_name(), **preset, **self._marked_options.get("run", {}), **options}
        self._description_options = _take_description_options(options)
        function = self._refuse_as_one_tool if self.is_toolkit else self.run
        super().__init__(function, **{"description": description, **options})
        self._input_parser = parser(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the action as Lagent does, or as a function.

        `action(inputs)`, where the inputs are a dict or a JSON object of its arguments, and `toolkit(inputs, "method")`
        return an `ActionReturn`, whose `result` is a list of parts. Any other call is a plain call of `run`.
        """
        if self._is_given_inputs(args, kwargs):
            return run_sync(self._call_with_inputs(*args, **kwargs))
        return super().__call__(*args, **kwargs)

    @property
    def description(self) -> Any:
        """The text that tells the model what the action does, which can be assigned; for a toolkit, a dict."""
        return self.api_description if self.is_toolkit else self._summary

    @description.setter
    def description(self, description: str) -> None:
        self._description = description

    @property
    def api_description(self) -> dict[str, Any]:
        """Lagent's description: `name`, `description`, `parameters` and `required`; for a toolkit, an `api_list`."""
        how = self._input_parser.PARAMETER_DESCRIPTION
        found: dict[str, Any]
        if self.is_toolkit:
            found = {"api_list": [api.api_description | {"name": name} for name, api in self._method_actions.items()]}
        else:
            found = describe(self.function, self._description_options) | ({"parameter_description": how} if how else {})
        head = {"name": self._lagent_name, "description": self._summary}
        return head | found | head | dict(self._given_description)

    @property
    def is_toolkit(self) -> bool:
        """Whether the action has several methods marked with `tool_api`, in place of `run`."""
        return bool(self._marked_options.keys() - {"run"})

    @property
    def schema(self) -> dict[str, Any]:
        if self.is_toolkit:
            self._refuse_as_one_tool()
        schema, shows = super().schema, self._description_options.shows
        parameters = schema["function"]["parameters"]
        if not all(map(shows, properties := parameters.get("properties", {}))):
            shown = {name: each for name, each in properties.items() if shows(name)}
            schema["function"]["parameters"] = parameters | {"properties": shown}
        return schema

    def as_tools(self) -> list[Tool]:
        """Return a tool for each method of a toolkit, named "Class_method"; or a list of this action alone."""
        return list(self._method_actions.values()) if self.is_toolkit else [self]

    @property
    def _summary(self) -> str:
        of_run = "" if self.is_toolkit else self._signature.description
        return self._description or self.desc or of_run or inspect.cleandoc(type(self).__doc__ or "")

    @property
    def _lagent_name(self) -> str:
        return type(self).__name__ if self.name == self._default_name() else self.name

    def _default_name(self) -> str:
        kind = type(self).__name__
        if self.is_toolkit or self._keeps_class_name:
            return wire_name(kind)
        return to_snake(kind.lstrip("_").removesuffix("Action") or kind)

    @cached_property
    def _method_actions(self) -> dict[str, "BaseAction"]:
        """Made on first use, so that options which a subclass assigns after our `__init__` are passed on."""
        shared = {option: getattr(self, option) for option in _RUN_OPTIONS}
        return {
            name: _ToolkitMethod(self, name, **{"name": wire_name(f"{self.name}_{name}"), **shared, **options})
            for name, options in self._marked_options.items()
        }

    def _action_for_method(self, name: str) -> "BaseAction | None":
        return self._method_actions.get(name) if self.is_toolkit else self if name == "run" else None

    def _refuse_as_one_tool(self, *args: Any, **kwargs: Any) -> None:
        raise MisuseError(
            f"{self.name} is a toolkit. Give it to an ActionExecutor, or register each of its as_tools()."
        )

    def _is_given_inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether a call is in Lagent's form. One that could as well be a plain call of `run` is told by its keys."""
        if self.is_toolkit:
            return True
        if len(args) + len(kwargs) > 2 or kwargs.keys() - {"inputs", "name"} or not (args or "inputs" in kwargs):
            return False
        parameters = named_parameters(self.function)
        names = {each.name for each in parameters}.union(self._other_argument_names)
        if "inputs" in kwargs:
            return "inputs" not in names
        if any(method != "run" for method in (*args[1:], *kwargs.values())):
            return False
        if type(self._input_parser) is not JsonParser:
            return True
        given = parse_if_json(args[0])
        if not isinstance(given, Mapping):
            return False
        if not parameters or (given and given.keys() <= names):
            return True
        takes_it_whole = isinstance(args[0], str) or type_name(parameters[0].annotation) in (None, "OBJECT")
        return not takes_it_whole or sum(each.default is each.empty for each in parameters) > 1

    async def _call_with_inputs(self, inputs: Any, name: str = "run") -> ActionReturn:
        called = self._lagent_name if name == "run" else f"{self._lagent_name}.{name}"
        known = (
            [f"{self._lagent_name}.{each}" for each in self._method_actions] if self.is_toolkit else [self._lagent_name]
        )
        [returned] = await run_calls([action_call(called, self._action_for_method(name), inputs)], known, self)
        if not (returned._problem or _are_parts(returned.result)):
            returned.result = self._input_parser.parse_outputs(returned.result)
        return returned

    def _parse_inputs(self, inputs: Any) -> dict[str, Any]:
        return self._input_parser.parse_inputs(inputs, "run")

    async def _invoke(self, call: Callable[[], Any]) -> Any:
        value = await super()._invoke(call)
        if is_replaced(self._input_parser, BaseParser, "parse_outputs") and not isinstance(value, ActionReturn):
            value = ActionReturn(result=self._input_parser.parse_outputs(value))
        return result_or_raise(value)


class AsyncActionMixin:
    """Makes the call of an action async, as in `await action({"text": "hi"})`. List it before `BaseAction`."""

    async def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The async form of calling a `BaseAction`."""
        action: Any = self
        if action._is_given_inputs(args, kwargs):
            return await run_async(action._call_with_inputs(*args, **kwargs))
        result = Tool.__call__(action, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result


def tool_api(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A decorator that turns `function` into an action. Write `@tool_api`, or `@tool_api(timeout=5)`.

    On a method of a `BaseAction` other than `run`, it makes the class a toolkit. Either way, the result has an
    `api_description`.

    Args:
        function: A function or a method, sync or async.
        **options: Those of `Tool`, and Lagent's. `include_arguments` or `exclude_arguments` chooses what the model is
            offered. `returns_named_value` adds the docstring's "name (type): meaning" lines under "Returns:" to the
            description, and `explode_return` adds those after the first line.
    """
    if function is None:
        return partial(tool_api, **options)
    if next(iter(signature_of(function).parameters), None) != "self":
        return _FunctionAction(function, **{"name": name_of(function), **options})
    described = describe(function, _take_description_options(dict(options)))
    vars(function).update({_MARK: options, "api_description": described})
    return function


def action_call(name: str, tool: Tool | None, inputs: Any) -> ActionCall:
    """A call of `tool`, with `inputs` read as its parser says."""
    if not isinstance(tool, BaseAction) or type(tool._input_parser) is JsonParser:
        return ActionCall(name, arguments_for(tool, inputs), tool)
    try:
        return ActionCall(name, tool._parse_inputs(inputs), tool)
    except ParseError as error:
        return ActionCall(name, inputs, tool, problem=error.err_msg)


class _FunctionAction(BaseAction):
    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.run = function
        super().__init__(**options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Tool.__call__(self, *args, **kwargs)

    @property
    def _lagent_name(self) -> str:
        return self.name


class _ToolkitMethod(_FunctionAction):
    def __init__(self, toolkit: BaseAction, method: str, **options: Any) -> None:
        super().__init__(getattr(toolkit, method), **options)
        self._method = method
        self._input_parser = toolkit._input_parser

    def _parse_inputs(self, inputs: Any) -> dict[str, Any]:
        return self._input_parser.parse_inputs(inputs, self._method)


def _marked_methods(kind: type) -> dict[str, dict[str, Any]]:
    """The options of each. A method stays marked when a subclass overrides it."""
    members = (member for base in reversed(kind.__mro__) for member in vars(base).items())
    return {name: getattr(each, _MARK) for name, each in members if inspect.isfunction(each) and hasattr(each, _MARK)}


def _take_description_options(options: dict[str, Any]) -> DescriptionOptions:
    names = [each.name for each in fields(DescriptionOptions)]
    return DescriptionOptions(**{name: options.pop(name) for name in names if name in options})
