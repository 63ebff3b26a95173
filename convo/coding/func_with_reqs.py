"""Functions that an executor offers to generated code, with the packages and imports that they need."""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

from convo.runtime._errors import ConfigError

__all__ = [
    "Alias",
    "FunctionWithRequirements",
    "FunctionWithRequirementsStr",
    "Import",
    "ImportFromModule",
    "to_stub",
    "with_requirements",
]

T = TypeVar("T")
P = ParamSpec("P")


@dataclass
class Alias:
    """An import of `name` under the name `alias`, as in `import pandas as pd`. It also fits in `ImportFromModule`."""

    name: str
    alias: str


@dataclass
class ImportFromModule:
    """A `from` import: `imports` lists the names, or aliases, to take from `module`."""

    module: str
    imports: list[str | Alias]


Import = str | Alias | ImportFromModule


@dataclass
class FunctionWithRequirementsStr:
    """A function given as source code, which can be called only inside an executor.

    Args:
        func: Source that defines exactly one function.
        python_packages: What pip installs before the first block runs.
        global_imports: The imports to put at the top of the function's module.

    Raises:
        ConfigError: The source is not valid Python, or does not define exactly one function.
    """

    func: str
    python_packages: list[str] = field(default_factory=list)
    global_imports: list[Import] = field(default_factory=list)

    def __post_init__(self) -> None:
        _definition(self)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("A function given as a string can be called only by code that an executor runs.")


@dataclass
class FunctionWithRequirements(Generic[T, P]):
    """A function with what it needs inside an executor. Calling this calls the function.

    Args:
        func: The function. Its source must be readable, since that is what the executor gets.
        python_packages: What pip installs before the first block runs.
        global_imports: The imports to put at the top of the function's module.
    """

    func: Callable[P, T]
    python_packages: list[str] = field(default_factory=list)
    global_imports: list[Import] = field(default_factory=list)

    def __post_init__(self) -> None:
        functools.update_wrapper(self, self.func, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.func(*args, **kwargs)

    @classmethod
    def from_callable(
        cls, func: Callable[P, T], python_packages: Sequence[str] = (), global_imports: Sequence[Import] = ()
    ) -> "FunctionWithRequirements[T, P]":
        """Wrap `func`, with the `python_packages` to install for it and the `global_imports` to put above it."""
        return cls(func, list(python_packages), list(global_imports))

    @staticmethod
    def from_str(
        func: str, python_packages: Sequence[str] = (), global_imports: Sequence[Import] = ()
    ) -> FunctionWithRequirementsStr:
        """Wrap the source `func`, with the `python_packages` to install and the `global_imports` to put above it.

        Raises:
            ConfigError: The source is not valid Python, or does not define exactly one function.
        """
        return FunctionWithRequirementsStr(func, list(python_packages), list(global_imports))


def with_requirements(
    python_packages: Sequence[str] = (), global_imports: Sequence[Import] = ()
) -> Callable[[Callable[P, T]], FunctionWithRequirements[T, P]]:
    """Decorate a function with what it needs in order to run inside an executor.

    Args:
        python_packages: What pip installs before the first block runs.
        global_imports: The imports to put at the top of the function's module.

    Example:
        ```python
        @with_requirements(global_imports=["math"])
        def area(radius: float) -> float:
            return math.pi * radius**2


        executor = LocalCommandLineCodeExecutor(work_dir="coding", functions=[area])
        ```
    """
    return lambda func: FunctionWithRequirements.from_callable(func, python_packages, global_imports)


def to_stub(func: Callable[..., Any]) -> str:
    """The signature and docstring of `func`, without its body. Raises `ConfigError` if its source cannot be read."""
    definition = _definition(func)
    docstring = definition.body[:1] if ast.get_docstring(definition) else []
    definition.body = [*docstring, ast.Expr(ast.Constant(...))]
    definition.decorator_list = []
    return ast.unparse(definition)


def _syntax_tree(func: Callable[..., Any]) -> ast.Module:
    """A function's source as the executor needs it: without `with_requirements`, which it cannot import."""
    try:
        source = func.func if isinstance(func, FunctionWithRequirementsStr) else inspect.getsource(func)
        tree = ast.parse(textwrap.dedent(source))
    except SyntaxError as error:
        raise ConfigError(f"The function's source is not valid Python: {error}.") from error
    except (OSError, TypeError) as error:
        raise ConfigError(f"{func!r} has no source to read. Use FunctionWithRequirements.from_str.") from error
    for definition in _definitions(tree):
        decorators = definition.decorator_list
        decorators[:] = [node for node in decorators if "with_requirements(" not in ast.unparse(node)]
    return tree


def _definitions(tree: ast.Module) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    return [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]


def _definition(func: Callable[..., Any]) -> ast.FunctionDef | ast.AsyncFunctionDef:
    definitions = _definitions(_syntax_tree(func))
    if len(definitions) != 1:
        raise ConfigError(f"The source must define one function with `def`, but it defines {len(definitions)}.")
    return definitions[0]
