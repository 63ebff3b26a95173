"""Finds the tool calls that a server left in a reply's text, in the forms that open models write.

A reply counts only if it is nothing but calls to offered tools, so prose that quotes a call never runs it.
"""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

# The JSON schema of each offered tool's parameters, by the tool's name.
Offered = Mapping[str, Mapping[str, Any]]

_MARKER = (
    r"</?(?:minimax:)?(?:tool|function)_calls?>|</?tools>|\[TOOL_CALLS\]"
    r"|<\|(?:python_(?:tag|start|end)|tool_call(?:_start|_end)?|eom_id|eot_id)\|>"
)
_BETWEEN_CALLS = re.compile(rf"(?:[\s;]|({_MARKER}))*")
_FENCED = re.compile(r"```(?:json|xml|(tool_call|tool_code))?[ \t]*\n(.*)```", re.DOTALL)
_NAME = r"[\w.:-]+"
_NAME_BEFORE_JSON = re.compile(rf"({_NAME})(?:\[CALL_ID\]\w+)?(\[ARGS\])?\s*(?=\{{)")  # Mistral
_XML_OPENING = re.compile(rf"""<(function|invoke)(?:=| name=)["']?({_NAME})["']?>\s*""")  # Qwen, Llama, MiniMax
_XML_PARAMETER = re.compile(rf"""<parameter(?:=| name=)["']?({_NAME})["']?>\n?(.*?)\n?</parameter>\s*""", re.DOTALL)
_BARE_NAME = re.compile(rf"({_NAME})\s*(?=<arg_key>|</tool_call>)")  # GLM
_KEY_AND_VALUE = re.compile(r"<arg_key>([^<]*)</arg_key>\s*<arg_value>(.*?)</arg_value>\s*", re.DOTALL)
_ARGUMENT_KEYS = ("arguments", "parameters")
_CALL_KEYS = frozenset({"name", "id", "type", *_ARGUMENT_KEYS})
_read_json = json.JSONDecoder(strict=False).raw_decode


class _Call(NamedTuple):
    name: str
    arguments: Any


def calls_in_text(text: str, offered: Offered) -> list[dict[str, Any]]:
    """The calls that make up `text`, in OpenAI's form but with no ids. The list is empty if it holds anything else."""
    text, marked = text.strip(), False
    if fenced := _FENCED.fullmatch(text):
        text, marked = fenced[2], bool(fenced[1])
    try:
        calls = _Scanner(text, offered, marked).read_all()
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return []
    if not all(call.name in offered for call in calls):
        return []
    return [{"function": call._asdict()} for call in calls]


class _Scanner:
    """Reads calls one after another, and raises at the first thing that is none.

    Forms that could pass for prose or data count only where a marker such as `<tool_call>` comes before them.
    """

    def __init__(self, text: str, offered: Offered, marked: bool) -> None:
        self._text = text
        self._offered = offered
        self._marked = marked
        self._position = 0

    def read_all(self) -> list[_Call]:
        calls: list[_Call] = []
        while True:
            gap = self._take(_BETWEEN_CALLS)
            self._marked |= bool(gap and gap[1])
            if self._position == len(self._text):
                return calls
            calls += self._read_next()

    def _read_next(self) -> list[_Call]:
        if opening := self._take(_XML_OPENING):
            arguments = self._json() if self._at("{") else self._parameters(opening[2], _XML_PARAMETER)
            if not self._take(re.compile(rf"\s*</{opening[1]}>")):
                raise ValueError("the call is not closed")
            return [_Call(opening[2], arguments)]
        if named := self._take(_NAME_BEFORE_JSON):
            if not (named[2] or self._marked):
                raise ValueError("a word and some JSON")
            return [_Call(named[1], self._json())]
        if self._marked and (named := self._take(_BARE_NAME)):
            arguments = self._parameters(named[1], _KEY_AND_VALUE)
            if not self._at("</tool_call>"):  # more arguments may have been cut off
                raise ValueError("the call is not closed")
            return [_Call(named[1], arguments)]
        if re.compile(r"\{|\[\s*\{").match(self._text, self._position):
            return self._json_calls(self._json())
        if self._marked or self._at("["):
            return self._python_calls()
        raise ValueError("prose")

    def _json_calls(self, value: Any) -> list[_Call]:
        if isinstance(value, list):
            return [call for each in value for call in self._json_calls(each)]
        if not isinstance(value, dict):
            raise ValueError("data")
        for wrapper in ("tool_calls", "function"):
            if wrapper in value and value.keys() <= {wrapper, "id", "type"}:
                return self._json_calls(value[wrapper])
        given = [value[key] for key in _ARGUMENT_KEYS if key in value]
        if not (self._marked or (given and value.keys() <= _CALL_KEYS)):
            raise ValueError("data")
        if "description" in value and "arguments" not in value:
            raise ValueError("a tool's definition")
        return [_Call(str(value.get("name")), given[0] if given else None)]

    def _python_calls(self) -> list[_Call]:
        """Llama's `[f(x=1), g()]`. The text is only parsed, and each argument must be a literal."""
        marker = re.compile(_MARKER).search(self._text, self._position)
        start, self._position = self._position, marker.start() if marker else len(self._text)
        tree = ast.parse(self._text[start : self._position].strip(), mode="eval").body
        calls = []
        for node in tree.elts if isinstance(tree, ast.List) else [tree]:
            if not isinstance(node, ast.Call) or node.args or not all(each.arg for each in node.keywords):
                raise ValueError("not a call by keywords")
            arguments = {each.arg: ast.literal_eval(each.value) for each in node.keywords}
            calls.append(_Call(ast.unparse(node.func), json.dumps(arguments, ensure_ascii=False)))
        return calls

    def _parameters(self, tool: str, pattern: re.Pattern[str]) -> dict[str, Any]:
        schemas = self._offered.get(tool, {}).get("properties") or {}
        arguments = {}
        while found := self._take(pattern):
            arguments[found[1]] = _typed(found[2], schemas.get(found[1]))
        return arguments

    def _json(self) -> Any:
        value, self._position = _read_json(self._text, self._position)
        return value

    def _at(self, start: str) -> bool:
        return self._text.startswith(start, self._position)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._position):
            self._position = found.end()
        return found


def _typed(text: str, schema: Any) -> Any:
    """The value that `text` stands for. XML has no types, so only the tool's schema tells "007" from 7."""
    options = schema.get("anyOf", [schema]) if isinstance(schema, dict) else []
    types = str([option.get("type") for option in options if isinstance(option, dict)])
    if "null" in types and text.strip() in ("null", "None"):
        return None
    if "string" not in types:
        with suppress(ValueError):
            return json.loads(text, strict=False)
        with suppress(ValueError, SyntaxError, TypeError):  # Python's spelling, such as True or ['a']
            return json.loads(json.dumps(ast.literal_eval(text.strip())))
    return text
