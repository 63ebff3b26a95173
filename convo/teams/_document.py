"""Reads YAML or JSON into mappings and lists that remember the line of each item.

Scalars stay text, and the field that receives one decides its type. So `no` can be a name or false, and `1.10` and
`2024-06-01` are kept as written. Both formats are read as YAML events, so limits on size and depth apply while reading.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from convo.models._config_text import parse_json, plain_json
from convo.runtime._errors import ConfigError
from convo.runtime._limits import limits, past_limit

_NULLS = ("", "~", "null", "Null", "NULL")
_MERGE = "<<"
_JSON_TOKEN = re.compile(r'"(?>(?:[^"\\]|\\.)*)"|[\[\]{}\n]|[^\s,:\[\]{}]+')
_JSON_BRACKETS = {
    "{": yaml.MappingStartEvent(None, None, True),
    "[": yaml.SequenceStartEvent(None, None, True),
    "}": yaml.MappingEndEvent(),
    "]": yaml.SequenceEndEvent(),
}
_YAML_ADVICE = "Indent with spaces, and put quotes around text that has ': ', braces or a leading symbol."
# Typos that are hard to see, and that YAML's own errors do not name.
_COMMON_TYPOS = {
    r" *\t\s*\S": "this line is indented with a tab. Use spaces.",
    r" *(?:-|(?:- )?\w+:)?\xa0": "this line has a no-break space, as text from a web page does. Type a plain one.",
    r"```": "this is a Markdown fence. Remove it, and the one at the end.",
}

Events = Iterator[tuple[Any, int]]


class UnquotedScalar(str):
    """A scalar that was written without quotes, and so may be meant as a number or a boolean."""


class MappingWithLines(dict[str, Any]):
    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


class ListWithLines(list[Any]):
    def __init__(self) -> None:
        self.lines: dict[int, int] = {}


def read_document(text: str, source: str, *, is_json: bool) -> Any:
    events = _json_events(text, source) if is_json else _yaml_events(text, source)
    reader = _Reader(events, source)
    document = None
    for event, line in events:
        value = reader.value(event, line, depth=0)
        if value is not None and document is not None:
            raise ConfigError(f"{source}, line {line}: a second document starts here. A file holds one team.")
        document = document if value is None else value
    return document


def safe_name(name: object) -> str:
    """Return a name from the file for use in an error, or "..." if it might be an API key in the wrong place."""
    text = str(name)
    looks_like_a_name = re.fullmatch(r"[\w -]{0,30}", text) and sum(map(str.isdigit, text)) <= 3
    return text if looks_like_a_name else "..."


@dataclass(frozen=True)
class _Anchored:
    value: Any
    size: int
    height: int


class _Reader:
    def __init__(self, events: Events, source: str) -> None:
        self._events = events
        self._source = source
        self._anchors: dict[str, _Anchored] = {}
        self._size = 0  # with aliases written out
        self._deepest = 0

    def value(self, event: Any, line: int, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(line, "this alias has no finished anchor above it. For text, add quotes.")
            anchored = self._anchors[event.anchor]
            self._count(anchored.size, depth + anchored.height, line)
            return anchored.value
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise self._error(line, "a team file takes no tags. For text that starts with '!', add quotes.")
        size_before, deepest_before, self._deepest = self._size, self._deepest, depth
        if isinstance(event, yaml.ScalarEvent):
            self._count(len(event.value.encode(errors="replace")) + 1, depth, line)
            value: Any = _scalar(event)
        else:
            self._count(1, depth + 1, line)
            value = self._fields(depth + 1) if isinstance(event, yaml.MappingStartEvent) else self._items(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._size - size_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _children(self, depth: int) -> Iterator[tuple[Any, int]]:
        for event, line in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield self.value(event, line, depth), line

    def _items(self, depth: int) -> ListWithLines:
        items = ListWithLines()
        for value, line in self._children(depth):
            items.lines[len(items)] = line
            items.append(value)
        return items

    def _fields(self, depth: int) -> MappingWithLines:
        fields, children = MappingWithLines(), self._children(depth)
        for (name, line), (value, _) in zip(children, children, strict=True):
            if not isinstance(name, str):
                raise self._error(line, "the name of a field must be text. If this is a value, add quotes.")
            if name in fields:
                raise self._error(line, f"'{safe_name(name)}' is given twice, first on line {fields.lines[name]}.")
            fields[str(name)], fields.lines[name] = value, line
        if _MERGE in fields:
            self._merge(fields, fields.pop(_MERGE))
        return fields

    def _merge(self, fields: MappingWithLines, bases: Any) -> None:
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, MappingWithLines):
                raise self._error(fields.lines[_MERGE], "'<<' takes an alias of a mapping, or a list of them.")
            for name in base:
                fields.setdefault(name, base[name])
                fields.lines.setdefault(name, base.lines[name])

    def _count(self, size: int, depth: int, line: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if depth > limits.config_depth:
            raise past_limit(f"{self._source}, line {line}: this", "config_depth")
        if self._size > limits.config_bytes:
            raise past_limit(f"{self._source}, line {line}: with its aliases written out, the file", "config_bytes")

    def _error(self, line: int, problem: str) -> ConfigError:
        return ConfigError(f"{self._source}, line {line}: {problem}")


def _scalar(event: yaml.ScalarEvent) -> str | None:
    if event.style or event.tag:
        return str(event.value)
    return None if event.value in _NULLS else UnquotedScalar(event.value)


def _yaml_events(text: str, source: str) -> Events:
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.NodeEvent | yaml.CollectionEndEvent) and event.start_mark:
                yield event, event.start_mark.line + 1
        return
    except yaml.MarkedYAMLError as error:
        lines = [mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark] or [1]
        if "nesting depth" in str(error.problem):  # the parser reads ahead, and so may meet its own limit first
            raise past_limit(f"{source}, line {lines[-1]}: this", "config_depth") from None
        context = f" {error.context} from line {lines[0]}" if lines[0] != lines[-1] else ""
        problem = _typo_near(lines[-1], text) or f"line {lines[-1]}: {error.problem}{context}. {_YAML_ADVICE}"
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        problem = f"line {line}: there is a control character here. Remove it."
    raise ConfigError(f"{source}, {problem}")  # outside the handler, since YAML's error quotes the line


def _typo_near(line: int, text: str) -> str | None:
    """Look for a common typo on this line or the one before, since the parser may fail a line late."""
    lines = enumerate(text.split("\n", line)[:line], 1)
    meaningful = [(number, written) for number, written in lines if written.strip()[:1] not in ("", "#")]
    for number, written in meaningful[-2:]:
        for pattern, problem in _COMMON_TYPOS.items():
            if re.match(pattern, written):
                return f"line {number}: {problem}"
    return None


def _json_events(text: str, source: str) -> Events:
    parse_json(text, source)  # so that what follows meets only valid JSON
    line = 1
    for token in _JSON_TOKEN.findall(plain_json(text)):
        if token == "\n":
            line += 1
        elif token in _JSON_BRACKETS:
            yield _JSON_BRACKETS[token], line
        else:
            value, style = (json.loads(token), '"') if token.startswith('"') else (token, None)
            yield yaml.ScalarEvent(None, None, (True, True), value, style=style), line
