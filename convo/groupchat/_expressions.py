"""`ContextExpression`: a test of context variables. It is parsed and walked, and never run as Python."""

import ast
import operator
import re
from collections.abc import Callable, Sized
from typing import Any

from convo.runtime._context import ContextVariables

_PIECE = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|\$\{([^{}]+)\}|(&&?|\|\|?|!(?!=))|\s""")
_WORDS = {"&": " and ", "|": " or ", "!": " not "}
_CONSTANTS = {"true": True, "false": False, "null": None}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_GRAMMAR = "It may have ${name}, numbers, quoted text, True, False, len(), comparisons, brackets, and, or and not."

_Reader = Callable[[ContextVariables], Any]


class ContextExpression:
    """A test of context variables, such as `"${tries} >= 2 and len(${faults}) > 0"`.

    Args:
        expression: It may have `${name}`, literals, `len()`, comparisons, brackets, and `and`, `or`, `not` or `& | !`.

    Raises:
        ValueError: It has anything else, such as arithmetic or `in`.
    """

    def __init__(self, expression: str) -> None:
        if not isinstance(expression, str):
            raise TypeError(f"A context expression is text, not {expression!r}.")
        self.expression = expression
        self._variables: dict[str, str] = {}  # by the Python name that stands in for each
        try:
            self._read = self._reader_of(ast.parse(_PIECE.sub(self._as_python, expression).strip(), mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError):
            raise _BadExpression(f"The expression {expression!r} cannot be read. {_GRAMMAR}") from None

    def evaluate(self, context_variables: ContextVariables) -> bool:
        """Whether it holds for `context_variables`.

        Raises:
            KeyError: A variable that it names is missing.
            ValueError: It compares values that have no order, or takes the length of one that has none.
        """
        for name in self._variables.values():  # also those that `and` or `or` would skip this time
            context_variables[name]
        try:
            return bool(self._read(context_variables))
        except TypeError as error:
            raise ValueError(f"The expression {self.expression!r} does not suit its variables: {error}.") from None

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.expression,)

    def __repr__(self) -> str:
        return f"ContextExpression({self.expression!r})"

    def _as_python(self, piece: re.Match[str]) -> str:
        quoted, variable, sign = piece.groups()
        if variable:
            self._variables[stand_in := f"__variable{len(self._variables)}"] = variable.strip()
            return f" {stand_in} "
        return quoted or (_WORDS[sign[0]] if sign else " ")

    def _reader_of(self, node: ast.expr) -> _Reader:
        match node:
            case ast.Constant() | ast.UnaryOp(ast.USub() | ast.UAdd(), ast.Constant(int() | float())):
                value = ast.literal_eval(node)
                return lambda _: value
            case ast.Name(name) if name in self._variables:
                return operator.itemgetter(self._variables[name])
            case ast.Name(name) if name in _CONSTANTS:
                return lambda _: _CONSTANTS[name]
            case ast.UnaryOp(ast.Not(), operand):
                read = self._reader_of(operand)
                return lambda context: not read(context)
            case ast.BoolOp(word, operands):
                readers, join = list(map(self._reader_of, operands)), all if isinstance(word, ast.And) else any
                return lambda context: join(each(context) for each in readers)
            case ast.Call(ast.Name("len"), [operand], []):
                read = self._reader_of(operand)
                return lambda context: _length(read(context))
            case ast.Compare(first, signs, rest) if all(type(sign) in _COMPARISONS for sign in signs):
                sides = list(map(self._reader_of, [first, *rest]))
                steps = [(_COMPARISONS[type(sign)], sides[at], sides[at + 1]) for at, sign in enumerate(signs)]
                return lambda context: all(holds(left(context), right(context)) for holds, left, right in steps)
        shown = re.sub(r"__variable\d+", lambda found: f"${{{self._variables.get(found[0])}}}", ast.unparse(node))
        raise _BadExpression(f"The expression {self.expression!r} cannot have {shown!r}. {_GRAMMAR}")


class _BadExpression(ValueError, SyntaxError):
    """AG2 raises one or the other, by what is wrong."""

    __str__ = ValueError.__str__


def _length(value: Sized | None) -> int:
    return 0 if value is None else len(value)
