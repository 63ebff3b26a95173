"""How an action reads its input. Give one of these classes to `BaseAction` as `parser`."""

import ast
import json
from collections.abc import Mapping
from typing import Any

from convo.models._structured import bare_json
from convo.runtime._errors import ConvoError
from convo.tools._results import result_text

__all__ = ["BaseParser", "JsonParser", "ParseError", "TupleParser"]


class ParseError(ConvoError, ValueError):
    """An action's input cannot be read. `err_msg` says why, and is sent back to the model."""

    def __init__(self, err_msg: str) -> None:
        super().__init__(err_msg)
        self.err_msg = err_msg


class BaseParser:
    """Passes the whole input as the first argument of `action`.

    Attributes:
        PARAMETER_DESCRIPTION: Tells the model how to write the input.
    """

    PARAMETER_DESCRIPTION = ""

    def __init__(self, action: Any) -> None:
        self.action = action

    def parse_inputs(self, inputs: Any, name: str = "run") -> dict[str, Any]:
        """Return the arguments that `inputs` holds for the action's method `name`, or raise `ParseError`."""
        return dict.fromkeys(self._parameters(name)[:1], inputs)

    def parse_outputs(self, outputs: Any) -> list[dict[str, Any]]:
        """Return `outputs`, what the action returned, as a list of dicts with a "type" and a "content"."""
        return [{"type": "text", "content": result_text(outputs)}]

    def _parameters(self, name: str) -> list[str]:
        return [each["name"] for each in self.action._action_for_method(name).api_description["parameters"]]


class JsonParser(BaseParser):
    """The default. It reads a dict or a JSON object."""

    PARAMETER_DESCRIPTION = "Write the arguments as a JSON object, with each under its name."

    def parse_inputs(self, inputs: Any, name: str = "run") -> dict[str, Any]:
        try:
            arguments = json.loads(bare_json(inputs), strict=False) if isinstance(inputs, str) else inputs
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, Mapping):
            raise ParseError(self.PARAMETER_DESCRIPTION)
        return dict(arguments)


class TupleParser(BaseParser):
    """Reads a tuple, or a tuple of literals written as text, as the arguments in order."""

    PARAMETER_DESCRIPTION = 'Write the arguments in order as a Python tuple, such as ("text", 2).'

    def parse_inputs(self, inputs: Any, name: str = "run") -> dict[str, Any]:
        try:
            values = ast.literal_eval(inputs) if isinstance(inputs, str) else inputs
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            raise ParseError(self.PARAMETER_DESCRIPTION) from None
        values, names = values if isinstance(values, tuple | list) else [values], self._parameters(name)
        if len(values) > len(names):
            raise ParseError(f"There are {len(values)} values, and it takes only these: {', '.join(names) or 'none'}.")
        return dict(zip(names, values, strict=False))
