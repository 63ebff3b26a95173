"""Makes separate runs of Python read like the cells of a notebook, for `MathUserProxyAgent`."""

import ast
import re
import warnings

_NOTEBOOK_LINE = re.compile(r"^[!%].*", re.MULTILINE)

# Errors are suppressed because the model has seen them already, when the step first ran.
_RERUN = """import contextlib as _contextlib, io as _io
for _step in {steps!r}:
    with _contextlib.redirect_stdout(_io.StringIO()), _contextlib.redirect_stderr(_io.StringIO()):
        with _contextlib.suppress(Exception, SystemExit):
            exec(_step, globals())
"""


def with_last_value_printed(code: str) -> str:
    """The code, changed to print the value of its last statement if that is an expression, and is not None."""
    match _statements(code)[-1:]:
        case [ast.Expr(ast.Call(ast.Name("print")))]:
            return code
        case [ast.Expr() as last]:
            lines = code.encode(errors="backslashreplace").splitlines(keepends=True)  # columns count bytes
            before = b"".join(lines[: last.lineno - 1]) + lines[last.lineno - 1][: last.col_offset]
            return f"{before.decode()}_value = {ast.unparse(last.value)}\nif _value is not None: print(_value)"
        case _:
            return code


def after_steps(steps: list[str], code: str) -> str:
    """A program that silently runs the earlier steps again, and then `code`."""
    return _RERUN.format(steps=steps) + code if steps else code


def steps_to_keep(code: str, *, succeeded: bool) -> list[str]:
    """What later steps can build on: all of this one, or only its imports if it failed."""
    if succeeded:
        return [_NOTEBOOK_LINE.sub("", code)]
    return [ast.unparse(each) for each in _statements(code) if isinstance(each, ast.Import | ast.ImportFrom)]


def _statements(code: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about the model's escapes, such as "\pi"
            return ast.parse(_NOTEBOOK_LINE.sub("", code)).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # running it will tell the model
        return []
