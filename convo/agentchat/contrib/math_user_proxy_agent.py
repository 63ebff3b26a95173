"""AutoGen's import path for these names, and the helpers that math proxies written for it import."""

import ast

from convo.agents._math_proxy import PROMPTS, MathUserProxyAgent, _has_final_answer, _statements
from convo.runtime._imports import lazy_exports

__all__ = ["PROMPTS", "MathUserProxyAgent"]

_is_termination_msg_mathchat = _has_final_answer


def _add_print_to_last_line(code: str) -> str:
    """The code, with its last line printed if that is an expression by itself."""
    lines = code.rstrip().split("\n")
    match _statements(code)[-1:]:
        case [ast.Expr(lineno=line, col_offset=0) as last] if line == len(lines) and not _is_print(last):
            return "\n".join([*lines[:-1], f"print({lines[-1].encode()[: last.end_col_offset].decode()})"])
        case _:
            return code


def _remove_print(code: str) -> str:
    """The code, less the calls of `print` that have lines to themselves at its top level."""
    printing: set[int] = set()
    others: set[int] = set()
    for each in _statements(code):
        (printing if _is_print(each) else others).update(range(each.lineno, (each.end_lineno or each.lineno) + 1))
    return "\n".join(line for number, line in enumerate(code.split("\n"), 1) if number not in printing - others)


def _is_print(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name("print"))):
            return True
        case _:
            return False


__getattr__ = lazy_exports(__name__, {})  # explains what is left out
