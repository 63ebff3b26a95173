"""Parsers of a model's reply, for an agent's `output_format` or as the action parser of `ReAct`."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from convo.layers.schema import ToolStatusCode
from convo.models._reasoning import TAGGED_CONTENT
from convo.models._structured import bare_json, describe
from convo.runtime._errors import ConfigError, ConvoError
from convo.runtime._messages import content_text

__all__ = ["ActionParser", "ChainOfThoughtParser", "JSONParser", "ParseError", "RegexParser", "StrParser", "ToolParser"]

_OBJECT_START = re.compile(r'\{\s*"')
_ACTION_KEY = re.compile(r"""[{,]\s*["']action["']\s*:""")
_LABEL = re.compile(
    r"^[ \t*#]*+(thought|action input|action|final answer|answer|observation)\**+[ \t]*+[:：]\**+",
    re.IGNORECASE | re.MULTILINE,
)
_FIELD_OF_LABEL = {"action input": "args", "final answer": "answer"}


class ParseError(ConvoError, ValueError):
    """A reply is not in the form that was asked for. The message is worded to be sent back to the model."""


class StrParser:
    """The base class of parsers, which returns a reply unchanged.

    Args:
        template: Tells the model how to write. It is added to the system message.
        **format_field: Values for the template's `{name}` fields.
    """

    # What a ReAct agent tells its model, if the template does not.
    _action_instruction = ""

    def __init__(self, template: str = "", **format_field: Any) -> None:
        self.template = template
        self.format_field = format_field

    def format_instruction(self) -> str:
        """Return the template with its fields filled in. Other braces are kept, so a template can show JSON."""
        fields = getattr(self, "format_field", {})
        return re.sub(r"\{(\w+)\}", lambda found: str(fields.get(found[1], found[0])), getattr(self, "template", ""))

    def parse_response(self, data: str) -> Any:
        """Return `data`, the text of a reply, unchanged. A subclass returns what it parses, or raises `ParseError`."""
        return data


class ToolParser(StrParser):
    """Finds a tool's input between two markers.

    Args:
        tool_type: The name to report for the tool.
        template: Tells the model how to write. It may use `{begin}` and `{end}`.
        begin: The marker before the input.
        end: The marker after it.
        validate: Converts the input's text, or raises if it is invalid.
        **format_field: Values for the template's other fields.

    Raises:
        ConfigError: If a marker is empty.
    """

    def __init__(
        self,
        tool_type: str = "tool",
        template: str = "",
        begin: str = "<tool>\n",
        end: str = "</tool>\n",
        validate: Callable[[str], Any] | None = None,
        **format_field: Any,
    ) -> None:
        if not begin or not end:
            raise ConfigError("A ToolParser needs a begin mark and an end mark.")
        super().__init__(template, begin=begin, end=end, **format_field)
        self.tool_type = tool_type
        self.validate = validate
        self._action_instruction = (
            f"To use a tool, write its input like this:\n{begin}...{end}\nOtherwise, give your answer."
        )

    def parse_response(self, data: str) -> dict[str, Any]:
        """Split the reply `data` into `tool_type`, `thought`, `action` and `status`.

        The status is a `ToolStatusCode`. It is PARSING_ERROR if the end marker is missing or `validate` raises.
        """
        thought, begun, rest = data.partition(self.format_field["begin"])
        if not begun:
            return {"tool_type": None, "thought": data, "action": None, "status": ToolStatusCode.NO_TOOL}
        action: Any
        action, ended, _ = f"{rest}\n".partition(self.format_field["end"])  # a reply seldom ends in a newline
        status = ToolStatusCode.VALID_TOOL if ended else ToolStatusCode.PARSING_ERROR
        if ended and self.validate:
            try:
                action = self.validate(action)
            except Exception:
                status = ToolStatusCode.PARSING_ERROR
        return {"tool_type": self.tool_type, "thought": thought, "action": action if ended else rest, "status": status}


class JSONParser(StrParser):
    """Reads the JSON in a reply, whether it is bare, fenced or amid prose.

    Args:
        template: Tells the model how to write. With a `schema`, the default asks for JSON that fits it.
        schema: A pydantic model to validate the JSON with.
        **format_field: Values for the template's fields.

    Example:
        JSONParser().parse_response('Here it is: {"city": "Lisbon"}')  # {"city": "Lisbon"}
    """

    _action_instruction = (
        'Reply with one JSON object. To use a tool: {"thought": "why", "action": "its name", "args": {...}}. '
        'To finish: {"answer": "your answer"}.'
    )

    def __init__(self, template: str = "", schema: type[pydantic.BaseModel] | None = None, **format_field: Any) -> None:
        if schema and not template:
            template = f"Answer with JSON alone. Its schema is {json.dumps(schema.model_json_schema())}"
        super().__init__(template, **format_field)
        self.schema = schema

    def parse_response(self, data: str) -> Any:
        """Return the JSON value in the reply `data`, as an instance of the schema if there is one.

        Raises:
            ParseError: If there is no valid JSON, or it does not fit the schema.
        """
        text = bare_json(_split_off_thinking(data)[1] if data.lstrip().startswith("<think>") else data)
        start = 0 if text.startswith("[") else max(text.find("{"), 0)
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text, start)
            if not isinstance(value, dict | list) and end < len(text):
                raise ValueError("it is prose")
        except (ValueError, RecursionError) as error:
            raise ParseError(f"The reply is not valid JSON ({error}).") from None
        try:
            return self.schema.model_validate(value) if self.schema else value
        except pydantic.ValidationError as error:
            raise ParseError(f"The JSON does not fit the schema: {describe(error)}.") from None


class RegexParser(StrParser):
    """Reads a reply with a regular expression.

    Args:
        pattern: Searched for anywhere in the reply.
        template: Tells the model how to write.
        **format_field: Values for the template's fields.
    """

    def __init__(self, pattern: str | re.Pattern[str], template: str = "", **format_field: Any) -> None:
        super().__init__(template, **format_field)
        self.pattern = re.compile(pattern)
        self._action_instruction = f"Each reply must match this regular expression: {self.pattern.pattern}"

    def parse_response(self, data: str) -> Any:
        """Return the first match in `data`: a dict of its named groups, else a list of its groups, else its text.

        Raises:
            ParseError: If nothing matches.
        """
        if (found := self.pattern.search(data)) is None:
            raise ParseError(f"The reply does not match the pattern {self.pattern.pattern}")
        return found.groupdict() or list(found.groups()) or found[0]


class ChainOfThoughtParser(StrParser):
    """Separates a reply's reasoning from its answer or action.

    It reads `<think>` tags, and lines that begin "Thought:", "Final Answer:", "Action:" or "Action Input:".
    """

    _action_instruction = (
        "To use a tool, write these lines and stop:\nThought: why\nAction: its name\nAction Input: its arguments, "
        "as JSON\nTo finish, write:\nFinal Answer: your answer"
    )

    def format_instruction(self) -> str:
        """Return the filled template, or by default a request to reason and then give a "Final Answer:"."""
        return super().format_instruction() or 'Reason step by step, then end with a line that begins "Final Answer:".'

    def parse_response(self, data: str) -> dict[str, Any]:
        """Split the reply `data` into `thought`, and either `answer`, or `action` and any `args`.

        Raises:
            ParseError: If there is neither an answer nor an action.
        """
        reasoning, text = _split_off_thinking(data)
        parsed = _labelled_parts(text)
        if "action" in parsed or "answer" in parsed:
            return parsed | {"thought": f"{reasoning}\n{parsed['thought']}".strip()}
        if not (reasoning and text):
            raise ParseError('The reply has no line that begins "Final Answer:".')
        return {"thought": reasoning, "answer": text}


class ActionParser(StrParser):
    """The default parser of `ReAct`. It reads an action from JSON or labelled lines. Other text is the answer."""

    _action_instruction = (
        "To use a tool, say in one line what you are about to do, then write one JSON object and stop:\n"
        '{"action": "its name", "args": {"an argument": "its value"}}\n'
        "The result comes back as an observation. Once you can answer, do so in plain text, with no action."
    )

    def parse_response(self, data: str) -> dict[str, Any]:
        """Split the reply `data` into `thought`, and either `answer` or the fields of an action.

        Raises:
            ParseError: If the reply is empty, or its action is cut off or is not valid JSON.
        """
        _, text = _split_off_thinking(data)
        labelled = _labelled_parts(text)
        if "action" in labelled and "args" in labelled:
            return labelled
        if found := _first_call(text):
            before = re.sub(r"(```(json)?|<tool_call>)$", "", text[: found[0]].rstrip())
            return {"thought": _labelled_parts(before)["thought"], **found[1]}
        if _ACTION_KEY.search(text):
            raise ParseError("The action is cut off, or is not valid JSON.")
        if not text:
            raise ParseError("The reply is empty.")
        if "answer" in labelled or (labelled.get("action", "").isidentifier() and text.endswith(labelled["action"])):
            return labelled
        return {"thought": "", "answer": text}


def _text_for(parser: Any, message: Mapping[str, Any]) -> str:
    """What `parser` is given of a reply. One that may be looking for the reasoning gets the text as it was written."""
    answer = content_text(message.get("content"))
    return answer if type(parser) in (ActionParser, JSONParser, ToolParser) else message.get(TAGGED_CONTENT, answer)


def _split_off_thinking(text: str) -> tuple[str, str]:
    """The reasoning in tags that opens a reply, and the rest."""
    reasoning, closed, rest = text.partition("</think>")
    if closed or text.lstrip().startswith("<think>"):
        return reasoning.strip().removeprefix("<think>").strip(), rest.strip()
    return "", text.strip()


def _labelled_parts(text: str) -> dict[str, Any]:
    """Read labelled lines up to the first answer or action. The model invented whatever follows an action."""
    labels = list(_LABEL.finditer(text))
    ends = [*(label.start() for label in labels), len(text)]
    parsed = {"thought": text[: ends[0]].strip()}
    for label, end in zip(labels, ends[1:], strict=True):
        field, value = _FIELD_OF_LABEL.get(label[1].lower(), label[1].lower()), text[label.end() : end].strip()
        if "action" in parsed:
            return parsed | {"args": value} if field == "args" else parsed
        if field == "answer":
            return parsed | {"answer": text[label.end() :].strip()}
        if field == "action":
            parsed["action"] = value
        else:
            parsed["thought"] = f"{parsed['thought']}\n{value}".strip()
    return parsed


def _first_call(text: str) -> tuple[int, dict[str, Any]] | None:
    """The first JSON object that is a call, and where it starts. A part of a broken object is never taken for one."""
    end = 0
    while start := _OBJECT_START.search(text, end):
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text, start.start())
        except (ValueError, RecursionError):
            return None
        if "action" in value or ("name" in value and not value.keys().isdisjoint(("arguments", "parameters"))):
            return start.start(), value
    return None
