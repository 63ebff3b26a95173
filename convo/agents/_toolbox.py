"""The functions that an agent runs, and the schemas that its model is offered."""

import inspect
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from convo.runtime._errors import MisuseError
from convo.runtime._gate import prompt_edition
from convo.tools._tool import Tool, as_tool, check_name

V = TypeVar("V")

Schema = dict[str, Any]

_needing_approval: WeakSet[Any] = WeakSet()


class _ModelsTools(dict[str, Tool]):
    """What an agent's model is offered. Only `run` and pattern groups run these without their being registered."""

    def __deepcopy__(self, memo: object) -> "_ModelsTools":
        return _ModelsTools(self)  # a tool may be bound to a connection, which cannot be copied

    def __reduce__(self) -> tuple[type, tuple[dict[str, Tool]]]:
        """An agent that only offers a local function can be pickled all the same."""
        import pickle

        kept = {}
        for name, tool in self.items():
            with suppress(pickle.PicklingError, TypeError, AttributeError):
                pickle.dumps(tool)
                kept[name] = tool
        return _ModelsTools, (kept,)


class OfferedTools:
    """`agent.tools`. It is no property, since subclasses assign an attribute of that name."""

    def __get__(self, agent: Any, kind: type | None = None) -> list[Tool]:
        return [] if agent is None else list(agent._toolbox.for_own_model.values())

    if TYPE_CHECKING:

        def __set__(self, agent: Any, value: Any) -> None: ...


class Toolbox:
    def __init__(self, owner_name: str, function_map: Mapping[str, Callable[..., Any]] | None) -> None:
        self._owner_name = owner_name
        self.function_map = {check_name(name): each for name, each in by_name(function_map)} if function_map else {}
        self._tools: dict[str, Tool] = {}  # for the plain functions in the map
        self._offered: set[str] = set()
        self.for_own_model = _ModelsTools()
        self.own_functions: Collection[str] = ()  # those of them that were given as `functions=`

    def add(self, name: str, function: Callable[..., Any], *, offer: bool) -> None:
        """With `offer`, a partner whose model has no tools of its own is offered this one."""
        if not callable(function):
            raise TypeError(f"function_map[{name!r}] must be a function, not {function!r}.")
        if check_name(name) in self.function_map:
            warnings.warn(f"{self._owner_name} already has a function {name!r}, which this one replaces.", stacklevel=3)
        self.function_map[name] = function
        self._offered = self._offered | {name} if offer else self._offered - {name}

    def stop_offering(self, name: str) -> None:
        self._offered = self._offered - {name}

    def remove(self, name: str) -> None:
        if self.function_map.pop(name, None) is None:
            warnings.warn(f"{self._owner_name} has no function {name!r} to remove.", stacklevel=3)

    def tool(self, name: str) -> Tool | None:
        """The tool for what `function_map`, which programs edit, holds now."""
        function = self.function_map.get(name)
        if function is None or isinstance(function, Tool):
            return function
        if name not in self._tools or self._tools[name].function is not function:
            self._tools[name] = as_tool(function, name=name)
        return self._tools[name]

    def offered_schemas(self) -> list[Schema]:
        offered = ((name, self.tool(name)) for name in self.function_map if name in self._offered)
        tools = (tool if tool.name == name else as_tool(tool, name=name) for name, tool in offered if tool)
        return [tool.schema if prompt_edition() >= 4 else tool._schema_before_edition_4() for tool in tools]

    def as_before_edition_4(self, schemas: list[Schema]) -> list[Schema]:
        """Schemas are made when a tool is registered, which may be before the stored run is opened."""
        made = [(tool.schema, tool._schema_before_edition_4()) for tool in self.for_own_model.values()]
        return [next((earlier for now, earlier in made if now == schema), schema) for schema in schemas]

    def update_schemas(self, llm_config: dict[str, Any], kind: str, schema: str | Schema, *, remove: bool) -> None:
        """Add, replace or remove one of the "tools" or "functions" of a config."""
        if not remove and not isinstance(schema, dict):
            raise ValueError(f"A schema to add must be a dict, not {schema!r}.")
        name = schema if isinstance(schema, str) else _name_in(schema)
        held = llm_config.get(kind) or []
        others = [each for each in held if _name_in(each) != name]
        if remove and len(others) == len(held):
            raise MisuseError(f"{self._owner_name} has no {name!r} to remove among its {kind}.")
        if not remove and len(others) < len(held):
            warnings.warn(f"{self._owner_name} already offers {name!r}, which this schema replaces.", stacklevel=5)
        self.for_own_model.pop(name, None)
        llm_config[kind] = others if remove else [*others, schema]
        if not llm_config[kind]:
            del llm_config[kind]


def by_name(function_map: Mapping[str, V]) -> Iterable[tuple[str, V]]:
    if not hasattr(function_map, "items"):
        raise MisuseError('function_map is a dict of functions by name, such as {"add": add}.')
    return function_map.items()


def note_if_it_needs_approval(tool: Tool) -> None:
    """So that an agent which is only offered the function cannot `run` it unasked."""
    if tool.requires_approval:
        with suppress(TypeError):  # a built-in or an unhashable object
            _needing_approval.add(getattr(tool.function, "__func__", tool.function))


def needs_approval_elsewhere(tool: Tool) -> bool:
    with suppress(TypeError):
        return getattr(tool.function, "__func__", tool.function) in _needing_approval
    return False


def tools_in(given: Any) -> list[Tool]:
    """The tools for a `functions=` or `tools=` argument: a function, a tool, a toolkit, or a list of these."""
    if given is None or isinstance(given, list | tuple):
        return [tool for each in given or () for tool in tools_in(each)]
    if not callable(given) and hasattr(given, "tools"):
        return tools_in(list(given.tools))
    if not callable(given):
        raise TypeError(f"Tools are functions, Tools or Toolkits, alone or in a list; not {given!r}.")
    return [(given if isinstance(given, Tool) else as_tool(given))._sharing_context()]


def remember_on(function: Callable[..., Any], **given: str | None) -> None:
    """Leave a name or a description on the function, for the next decorator in the stack."""
    if inspect.isfunction(function):
        vars(function).update({attribute: value for attribute, value in given.items() if value is not None})


def _name_in(schema: Schema) -> str:
    """A provider's own tools, such as web search, have a type and no name."""
    name = schema.get("function", schema).get("name")
    if name is None and schema.get("type", "function") != "function":
        return str(schema["type"])
    return check_name(name)
