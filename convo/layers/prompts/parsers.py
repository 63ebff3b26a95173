"""Parsers of a model's reply, for an agent's `output_format` or as the action parser of `ReAct`."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pydantic

from convo.layers._lagent_names import other_names
from convo.layers.schema import ToolStatusCode
from convo.layers.utils import create_object, load_class_from_string
from convo.models._reasoning import TAGGED_CONTENT
from convo.models._structured import bare_json, describe
from convo.runtime._errors import ConfigError, ConvoError
from convo.runtime._messages import content_text

__all__ = [
    "ActionParser",
    "ChainOfThoughtParser",
    "InterpreterParser",
    "JSONParser",
    "MixedToolParser",
    "ParseError",
    "PluginParser",
    "RegexParser",
    "StrParser",
    "ToolParser",
    "ToolStatusCode",
]

_OBJECT_START = re.compile(r'\{\s*"')
_ACTION_KEY = re.compile(r"""[{,]\s*["']action["']\s*:""")
_LABEL = re.compile(
    r"^[ \t*#]*+(thought|action input|action|final answer|answer|observation)\**+[ \t]*+[:：]\**+",
    re.IGNORECASE | re.MULTILINE,
)
_INTERNLM_END = "<|action_end|>\n"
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
        return re.sub(
            r"\{(\w+)\}", lambda found: _as_text(fields.get(found[1], found[0])), getattr(self, "template", "")
        )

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
        validate: Converts the input's text, or raises if it is invalid. It may be given as a dotted path.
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
        validate: Callable[[str], Any] | str | None = None,
        **format_field: Any,
    ) -> None:
        if not begin or not end:
            raise ConfigError("A ToolParser needs a begin mark and an end mark.")
        super().__init__(template, begin=begin, end=end, **format_field)
        self.tool_type = tool_type
        self.validate = load_class_from_string(validate) if isinstance(validate, str) else validate
        self._action_instruction = (
            f"To use a tool, write its input like this:\n{begin}...{end}\nOtherwise, give your answer."
        )

    def parse_response(self, data: str) -> dict[str, Any]:
        """Split the reply `data` into `tool_type`, `thought`, `action` and `status`.

        The status is a `ToolStatusCode`. It is PARSING_ERROR if the end marker is missing or `validate` raises.
        """
        thought, begun, rest = data.partition(self.format_field["begin"])
        if not begun:
            return _without_tool(data)
        action: Any
        action, ended, _ = f"{rest}\n".partition(self.format_field["end"])  # a reply seldom ends in a newline
        status = ToolStatusCode.VALID_TOOL if ended else ToolStatusCode.PARSING_ERROR
        if ended and self.validate:
            try:
                action = self.validate(action)
            except Exception:
                status = ToolStatusCode.PARSING_ERROR
        return {"tool_type": self.tool_type, "thought": thought, "action": action if ended else rest, "status": status}

    def format_response(self, parsed: Mapping[str, Any]) -> str:
        """Return the text of a reply from `parsed`, a result of `parse_response`."""
        if (action := parsed["action"]) is None:
            return str(parsed["thought"])
        text = json.dumps(action, ensure_ascii=False) if isinstance(action, dict | list) else action
        return f"{parsed['thought']}{self.format_field['begin']}{text}{self.format_field['end']}"


class InterpreterParser(ToolParser):
    """A `ToolParser` for code, with the markers of InternLM's models.

    Args:
        tool_type, template, begin, end, validate: As for `ToolParser`.
        **format_field: Values for the template's other fields.
    """

    def __init__(
        self,
        tool_type: str = "interpreter",
        template: str = "",
        begin: str = "<|action_start|><|interpreter|>\n",
        end: str = _INTERNLM_END,
        validate: Callable[[str], Any] | str | None = None,
        **format_field: Any,
    ) -> None:
        super().__init__(tool_type, template, begin, end, validate, **format_field)


def _json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := json.loads(bare_json(text), strict=False), dict):
        raise ParseError("The call is not a JSON object.")
    return value


class PluginParser(ToolParser):
    """A `ToolParser` for a call that is written as a JSON object, with the markers of InternLM's models.

    Args:
        tool_type, template, begin, end, validate: As for `ToolParser`.
        **format_field: Values for the template's other fields.
    """

    def __init__(
        self,
        tool_type: str = "plugin",
        template: str = "",
        begin: str = "<|action_start|><|plugin|>\n",
        end: str = _INTERNLM_END,
        validate: Callable[[str], Any] | str | None = _json_object,
        **format_field: Any,
    ) -> None:
        super().__init__(tool_type, template, begin, end, validate, **format_field)

    def parse_response(self, data: str) -> dict[str, Any]:
        """As `ToolParser` does. A JSON object shows by itself that it is whole, so `data` needs no end marker."""
        parsed = super().parse_response(data)
        if self.validate is _json_object and parsed["status"] is ToolStatusCode.PARSING_ERROR:
            closed = super().parse_response(data + self.format_field["end"])
            return closed if closed["status"] is ToolStatusCode.VALID_TOOL else parsed
        return parsed


class MixedToolParser(StrParser):
    """Reads a reply with whichever of several tool parsers finds its marker first.

    Args:
        tool_type: Kept as an attribute, and not used.
        template: Tells the model how to write, before the templates of the parsers.
        parsers: `ToolParser` objects, or a `dict(type=...)` for each.
        **format_field: Values for the template's fields.
    """

    def __init__(
        self,
        tool_type: str | None = None,
        template: str = "",
        parsers: Iterable[Any] | None = None,
        **format_field: Any,
    ) -> None:
        super().__init__(template, **format_field)
        self.tool_type = tool_type
        self.parsers: dict[str, ToolParser] = {each.tool_type: each for each in map(create_object, parsers or ())}

    def format_instruction(self) -> str:
        """Return the filled template, and then those of the parsers."""
        texts = [super().format_instruction(), *(each.format_instruction() for each in self.parsers.values())]
        return "\n\n".join(filter(str.strip, texts))

    def parse_response(self, data: str) -> dict[str, Any]:
        """Split the reply `data` as `ToolParser` does."""
        found = [parsed for each in self.parsers.values() if (parsed := each.parse_response(data))["tool_type"]]
        return min(found, key=lambda parsed: len(parsed["thought"]), default=_without_tool(data))

    def format_response(self, parsed: Mapping[str, Any]) -> str:
        """Return the text of a reply from `parsed`, a result of `parse_response`."""
        if parsed["action"] is None:
            return str(parsed["thought"])
        return self.parsers[parsed["tool_type"]].format_response(parsed)


class JSONParser(StrParser):
    """Reads the JSON in a reply, whether it is bare, fenced or amid prose.

    Args:
        template: Tells the model how to write. With a `schema`, the default asks for JSON that fits it.
        schema: A pydantic model to validate the JSON with.
        **format_field: Values for the template's fields.

    Example:
        ```python
        JSONParser().parse_response('Here it is: {"city": "Lisbon"}')  # {"city": "Lisbon"}
        ```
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
    reads_answer = (ActionParser, InterpreterParser, JSONParser, MixedToolParser, PluginParser, ToolParser)
    return answer if type(parser) in reads_answer else message.get(TAGGED_CONTENT, answer)


def _with_end_marker(parser: ToolParser | MixedToolParser, text: str, stop_words: Iterable[str]) -> str:
    """A reply that ended at a stop word lacks that word. Put it back if it is what closes the tool's input."""
    if parser.parse_response(text)["status"] is not ToolStatusCode.PARSING_ERROR:
        return text
    closed = (text + gap + word for word in stop_words for gap in ("", "\n"))  # a server may trim the line break
    return next((each for each in closed if parser.parse_response(each)["status"] is ToolStatusCode.VALID_TOOL), text)


def _without_tool(text: str) -> dict[str, Any]:
    return {"tool_type": None, "thought": text, "action": None, "status": ToolStatusCode.NO_TOOL}


def _as_text(field: Any) -> str:
    is_model = isinstance(field, type) and issubclass(field, pydantic.BaseModel)
    return (
        f"JSON with the schema {json.dumps(field.model_json_schema(), ensure_ascii=False)}" if is_model else str(field)
    )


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


if not TYPE_CHECKING:
    __path__ = []  # in Lagent this is a package
    __getattr__ = other_names(__name__)
