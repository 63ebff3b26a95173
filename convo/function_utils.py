"""Describing a function to a model, and its result. `get_function_schema` does it whole; the rest are its steps."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel

from convo.runtime._annotations import signature_of
from convo.tools._hints import hint_of, resolve_annotation
from convo.tools._parameter import Parameter
from convo.tools._results import result_text
from convo.tools._tool import as_tool, described_schema

__all__ = [
    "Function",
    "Parameters",
    "ToolFunction",
    "get_default_values",
    "get_function_schema",
    "get_load_param_if_needed_function",
    "get_missing_annotations",
    "get_param_annotations",
    "get_parameter_json_schema",
    "get_parameters",
    "get_required_params",
    "get_typed_annotation",
    "get_typed_return_annotation",
    "get_typed_signature",
    "load_basemodels_if_needed",
    "serialize_to_str",
]

_EMPTY = inspect.Parameter.empty


class Parameters(BaseModel):
    """A function's parameters in a request: the schema of each in `properties`, and the names that are `required`."""

    type: Literal["object"] = "object"
    properties: dict[str, dict[str, Any]]
    required: list[str]


class Function(BaseModel):
    """A function as a model is told of it: its `description`, `name` and `parameters`."""

    description: str
    name: str
    parameters: Parameters


class ToolFunction(BaseModel):
    """An entry in the `tools` of a request, which holds one `function`."""

    type: Literal["function"] = "function"
    function: Function


def get_function_schema(
    f: Callable[..., Any], *, name: str | None = None, description: str | None = None
) -> dict[str, Any]:
    """Describe a function to a model, from its type hints and its docstring.

    Args:
        f: The function.
        name: What the model calls it. The default is its own name.
        description: What it does. The default comes from its docstring.

    Returns:
        An entry for the `tools` of a request.
    """
    # A name is checked when the schema is registered, since not every provider has OpenAI's rule for one.
    schema = described_schema(as_tool(f, name=name and "unnamed", description=description))
    return schema | {"function": schema["function"] | {"name": name}} if name else schema


def serialize_to_str(x: Any) -> str:
    """The text that the model would get if a tool returned `x`."""
    return result_text(x)


def get_typed_annotation(annotation: Any, globalns: dict[str, Any]) -> Any:
    """The type that a string `annotation` names in `globalns`. Any other annotation is returned as it is."""
    return resolve_annotation(annotation, globalns, annotation) if isinstance(annotation, str) else annotation


def get_typed_signature(call: Callable[..., Any]) -> inspect.Signature:
    """The parameters of `call`, with string annotations resolved. One that cannot be resolved becomes `Any`."""
    parameters = signature_of(call).parameters.values()
    return inspect.Signature([each.replace(annotation=hint_of(each.annotation, call)) for each in parameters])


def get_typed_return_annotation(call: Callable[..., Any]) -> Any:
    """The type that `call` is annotated to return, or None if it has no such annotation."""
    annotation = signature_of(call).return_annotation
    return None if annotation is _EMPTY or annotation is None else hint_of(annotation, call)


def get_param_annotations(typed_signature: inspect.Signature) -> dict[str, Any]:
    """The annotation of each parameter in `typed_signature` that has one, by name."""
    return {name: each.annotation for name, each in typed_signature.parameters.items() if each.annotation is not _EMPTY}


def get_required_params(typed_signature: inspect.Signature) -> list[str]:
    """The names of the parameters in `typed_signature` that have no default."""
    return [name for name, each in typed_signature.parameters.items() if each.default is _EMPTY]


def get_default_values(typed_signature: inspect.Signature) -> dict[str, Any]:
    """The default of each parameter in `typed_signature` that has one, by name."""
    return {name: each.default for name, each in typed_signature.parameters.items() if each.default is not _EMPTY}


def get_missing_annotations(typed_signature: inspect.Signature, required: list[str]) -> tuple[set[str], set[str]]:
    """The names in `typed_signature` with no annotation, as two sets: those that are `required`, and the others."""
    missing = typed_signature.parameters.keys() - get_param_annotations(typed_signature).keys()
    return missing.intersection(required), missing.difference(required)


def get_parameter_json_schema(k: str, v: Any, default_values: dict[str, Any]) -> dict[str, Any]:
    """Describe one parameter to a model.

    Args:
        k: Its name, which is also its description if it has no other.
        v: Its type. The text in `Annotated[type, "text"]` is its description.
        default_values: The function's defaults, by name.

    Returns:
        Its JSON schema.
    """
    return Parameter(k, v, default_values.get(k, _EMPTY)).schema()


def get_parameters(
    required: list[str], param_annotations: dict[str, Any], default_values: dict[str, Any]
) -> Parameters:
    """Describe a function's parameters to a model.

    Args:
        required: The names of those that the model must give.
        param_annotations: Their types, by name.
        default_values: Their defaults, by name.

    Returns:
        The `parameters` of a `Function`.
    """
    hints = {name: hint for name, hint in param_annotations.items() if hint is not _EMPTY}
    properties = {name: get_parameter_json_schema(name, hint, default_values) for name, hint in hints.items()}
    return Parameters(properties=properties, required=required)


def get_load_param_if_needed_function(t: Any) -> Callable[[Any, Any], BaseModel] | None:
    """If the type `t` is a pydantic model, a function of `(value, t)` that makes one from a dictionary; else None."""
    kind = get_args(t)[0] if get_origin(t) is Annotated else t
    if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel):
        return lambda value, _: kind.model_validate(value)
    return None


def load_basemodels_if_needed(func: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function take dictionaries for its pydantic parameters. A registered tool does that already.

    Args:
        func: A function, sync or async.

    Returns:
        A function of the same kind, which validates those keyword arguments and then calls `func`.
    """
    hints = get_param_annotations(get_typed_signature(func))
    loaders = {name: load for name, hint in hints.items() if (load := get_load_param_if_needed_function(hint))}

    @functools.wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = loaders.keys() & kwargs.keys()
        loaded = {name: loaders[name](kwargs[name], hints[name]) for name in given if kwargs[name] is not None}
        return func(*args, **(kwargs | loaded))

    @functools.wraps(func)
    async def a_call(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return a_call if inspect.iscoroutinefunction(func) else call
