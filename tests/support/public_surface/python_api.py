"""The surface of a package: its public modules, their names, and the members of its public classes."""

import ast
import enum
import importlib
import inspect
import sys
from functools import cache, cached_property
from pathlib import Path
from typing import get_args

from import_rules import module_files

# The special methods through which a program uses an object.
SPECIAL = {"__aenter__", "__aexit__", "__aiter__", "__call__", "__contains__", "__enter__", "__exit__"}
SPECIAL |= {"__getitem__", "__iter__", "__len__", "__setitem__"}


class Default:
    def __repr__(self):
        return ""


def python_surface(package):
    paths = sorted(module_files(Path(package.__file__).parent))
    exports = {path: _exports(importlib.import_module(path)) for path in paths if "._" not in path}
    surface = {}
    for path, values in exports.items():
        surface[path] = {name: _shape(value) if _is_ours(value, package) else "" for name, value in values.items()}
        for name, value in values.items():
            if _is_ours(kind := _class_behind(value), package):
                surface[f"{path}:{name}"] = _members(kind, package) | _public_bases(kind, exports, package)
    return surface


def _class_behind(value):
    """The class may be private, as for the object `limits` or the result of `budget()`, but its members are not."""
    if inspect.isfunction(value):
        result = inspect.signature(value).return_annotation
        return next(filter(inspect.isclass, (*get_args(result), result)), None)
    return value if inspect.isclass(value) else type(value)


def _exports(module):
    """Lazy names are fetched, so one that leads nowhere counts as gone."""
    names = getattr(module, "__all__", [])
    return {name: getattr(module, name) for name in sorted({*names, "__version__"}) if _has(module, name)}


def _has(module, name):
    try:
        return hasattr(module, name)
    except ImportError:
        return False


def _is_ours(value, package):
    return str(getattr(value, "__module__", "")).partition(".")[0] == package.__name__


def _public_bases(kind, exports, package):
    """What `isinstance` and `except` rely on."""
    public = {id(value) for values in exports.values() for value in values.values()}
    return {
        f"is {base.__name__}": ""
        for base in kind.__mro__[1:]
        if id(base) in public or not (_is_ours(base, package) or base.__module__ == "typing" or base is object)
        if base.__name__ != "ABC"
    }


def _members(kind, package):
    """Inherited ones too, whichever of our classes holds them."""
    names = set()
    for base in kind.__mro__:
        if _is_ours(base, package):
            names |= {*vars(base), *inspect.get_annotations(base), *_assigned_to_self(base)}
    if hasattr(kind, "model_fields"):
        names -= {"model_config", "model_post_init"}  # pydantic's own
    public = sorted(name for name in names if not name.startswith("_") or name in SPECIAL)
    return {name: _member_shape(kind, name) for name in public}


def _assigned_to_self(kind):
    return {
        node.attr
        for definition in _classes_in(kind.__module__)
        if definition.name == kind.__name__
        for node in ast.walk(definition)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }


def _classes_in(module):
    return _classes_in_source(Path(sys.modules[module].__file__).read_bytes())


@cache
def _classes_in_source(source):
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ClassDef)]


def _member_shape(kind, name):
    member = inspect.getattr_static(kind, name, None)
    if isinstance(member, property):
        return "" if member.fset else " read-only"
    if isinstance(member, cached_property) or (name in SPECIAL and name != "__call__"):
        return ""
    if inspect.isfunction(member):
        return _shape(getattr(kind, name), skip_self=True)
    return _shape(getattr(kind, name)) if isinstance(member, staticmethod | classmethod) else ""


def _shape(value, skip_self=False):
    if not callable(value) or isinstance(value, enum.EnumType) or getattr(value, "_is_protocol", False):
        return ""
    if inspect.isclass(value) and not _has_constructor(value):
        return ""
    parameters = list(inspect.signature(value).parameters.values())
    if skip_self and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else Default())
        for each in parameters
    ]
    return str(inspect.Signature(bare)) + (" async" if inspect.iscoroutinefunction(value) else "")


def _has_constructor(kind):
    """The signature of a built-in one depends on the version of Python."""
    methods = (kind.__init__, kind.__new__)
    return any(inspect.isfunction(each) and each.__module__ != "typing" for each in methods)
