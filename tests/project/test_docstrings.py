"""Each public class, function and method has a docstring that names its arguments."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import convo
from cast import ROOT
from import_rules import module_files


def is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] == "convo"


def public_objects():
    """By where each is defined. A method belongs to the class that defines it, even if only a subclass is public."""
    modules = [importlib.import_module(name) for name in module_files(Path(convo.__file__).parent) if "._" not in name]
    values = [getattr(module, name) for module in modules for name in getattr(module, "__all__", [])]
    found = {f"{each.__module__}:{each.__qualname__}": (each, None) for each in values if is_definition(each)}
    for kind in [base for each in values if inspect.isclass(each) for base in each.__mro__ if is_ours(base)]:
        for name in vars(kind):
            if not name.startswith("_") and is_definition(member := unwrapped(vars(kind)[name])):
                found[f"{kind.__module__}:{kind.__qualname__}.{name}"] = member, kind
    return found


def unwrapped(member):
    return getattr(member, "fget", None) or getattr(member, "__func__", None) or getattr(member, "func", member)


def is_definition(value):
    return is_ours(value) and (inspect.isclass(value) or inspect.isfunction(value))


def arguments(value):
    """Of a class, only those of a constructor that it writes itself, or the fields that it adds."""
    function = vars(value).get("__init__") if inspect.isclass(value) else value
    if not inspect.isfunction(function) or not is_ours(function):
        return []
    parameters = inspect.signature(function).parameters.values()
    if dataclasses.is_dataclass(value):
        parameters = [each for each in parameters if each.name in inspect.get_annotations(value)]
    named = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return [name for name in named if name not in ("self", "cls") and not name.startswith("_")]


def fault(value, owner=None):
    """An override may leave the text to its base class, and an async twin may refer to the sync method."""
    text = value.__doc__ or (inspect.getdoc(getattr(owner, value.__name__, None)) if owner else None)
    if not text or text.startswith(f"{value.__name__}("):  # a dataclass makes one up from its signature
        return "has no docstring"
    if value.__name__.startswith("a_") and re.search(rf"`{value.__name__[2:]}`", text):
        return None
    missing = [name for name in arguments(value) if not re.search(rf"`{name}`|^ +(\w+, )*{name}(, \w+)*:", text, re.M)]
    return f"does not explain {', '.join(missing)}" if missing else None


def test_all_that_is_public_is_explained():
    objects = public_objects()
    assert "convo.agents._conversable:ConversableAgent.initiate_chat" in objects
    faults = [f"{name} {problem}" for name, each in sorted(objects.items()) if (problem := fault(*each))]
    assert not faults, "\n" + "\n".join(faults)


def test_all_that_is_public_is_in_the_reference():
    pages = "".join(page.read_text() for page in (ROOT / "docs/reference").glob("*.md"))
    listed = [pkgutil.resolve_name(name) for name in re.findall(r"^::: (convo\S+)", pages, re.MULTILINE)]
    missing = [name for name, (value, owner) in public_objects().items() if owner is None and value not in listed]
    assert not missing, "Add `::: its.public.name` to a page in docs/reference/."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, "has no docstring"),
        ("Send the text.", "does not explain text, to"),
        ("Send `text`.\n\nArgs:\n    to: Who gets it.", None),
    ],
)
def test_a_missing_explanation_is_noticed(text, expected):
    def send(text, to): ...

    send.__doc__, send.__module__ = text, "convo.example"
    assert fault(send) == expected
