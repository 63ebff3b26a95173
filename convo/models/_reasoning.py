"""Parts a model's reasoning from its answer, whether the reasoning comes in tags, in a field or as parts.

Every provider's reply passes through here, so the rest of convo sees only the answer.
"""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # it imports pydantic, which a group with no model does not need
    from convo.models._provider import TextSink

TAGGED_CONTENT = "tagged_content"

# Each opening tag and its closing tag, in lower case.
_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "scratchpad", "seed:think")},
    "[think]": "[/think]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",  # gpt-oss
}
_OPENING = re.compile(rf"\s*+({'|'.join(map(re.escape, _TAGS))})", re.IGNORECASE | re.ASCII)
# A tag that comes just after an opening quote is only being talked about.
_UNQUOTED = r"""(?<![\s(=][`"'])"""
_QUOTE_LENGTH = 2
_LATER_MARKS = re.compile(
    r"(?=[`<])(?:(?P<fence>(?<!\S )`{3,}|`{3,}+(?!\w{0,20}[ ,.]))"  # but not a fence that a sentence mentions
    r"|<(?P<argument>(?=parameter(?:=| name=)|arg_value>)|/(?=parameter>|arg_value>))"
    r"|^<(?P<name>think|thinking)>"
    rf"|{_UNQUOTED}(?<![(\\])</think(?:ing)?>)",
    re.MULTILINE,
)
_END_OF_SENTENCE = re.compile(r"(?:\n|[.!?] ?)\Z")
_REST_OF_SENTENCE = re.compile(r"""`(?!``)|["',.)\\]| [a-z]|(?<= </think>)\s*+\Z""")
_START_OF_JSON = re.compile(r"""\s*+(?:<tool_call>\s*+)?(?:\[\s*+)?\{\s*+\"""")
_NOT_BLANK = re.compile(r"\S")
_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_ALL_FIELDS = frozenset({*_FIELDS, "reasoning_details"})
_PART_TYPES = ("thinking", "reasoning")


class Parted(NamedTuple):
    """A reply's reasoning and its answer."""

    reasoning: str
    answer: str


def split_tags(text: str) -> Parted:
    """Part the reasoning in tags from the rest of `text`. Text with no such reasoning is the answer, unchanged.

    Reasoning opens the reply, or is a `<think>` or `<thinking>` block that begins a line outside any code block or
    call. Some templates write the opening tag themselves, so a lone `</think>` ends reasoning too.
    """
    thoughts, position = [], 0
    while opening := _OPENING.match(text, position):
        closing = _find_closing(_TAGS[opening[1].lower()], text, opening.end())
        end, position = closing.span() if closing else (len(text), len(text))
        thoughts.append(text[opening.end() : end])
    kept, rest, position = [], text[position:], 0
    has_tags = "<think" in rest or "</think" in rest
    for start, thought, end in _later_reasoning(rest, may_be_open=not thoughts) if has_tags else ():
        kept.append(rest[position:start])
        thoughts.append(thought)
        position = end
    if not thoughts:
        return Parted("", text)
    return Parted(joined(*thoughts), "".join([*kept, rest[position:]]).lstrip())


def split_parts(content: list[Any]) -> Parted:
    """Part `content`, a list of typed parts such as Mistral's reasoning models send."""
    thoughts = (part.get(part["type"]) or part.get("text") for part in content if _is_thought(part))
    return Parted("".join(map(_text_in, thoughts)), _text_in([part for part in content if not _is_thought(part)]))


def in_fields(message: Mapping[str, Any]) -> str:
    """The reasoning in the fields of a message or of a streamed delta. A server may give it in several at once."""
    if _ALL_FIELDS.isdisjoint(message):
        return ""
    for name in _FIELDS:
        if (value := message.get(name)) and isinstance(value, str):
            return value
    details = message.get("reasoning_details") or ()
    return "".join(each.get("text") or each.get("summary") or "" for each in details if isinstance(each, dict))


def joined(*thoughts: str) -> str:
    """The `thoughts` that are not blank, as paragraphs."""
    return "\n\n".join(filter(None, map(str.strip, thoughts)))


def after_stored_reasoning(text: str) -> str:
    """The answer in a reply that an older journal or cache holds with its `<think>` block still in the text."""
    return text.rpartition("</think>")[2]


class TagSplitter:
    """A `TextSink` that passes streamed text on to `sink`, as reasoning while it is inside the tags that open a reply.

    Text that may be the start of a tag is held back, so call `flush` at the end.
    """

    def __init__(self, sink: "TextSink") -> None:
        self._sink = sink
        self.write_reasoning = sink.write_reasoning
        self.abandon = sink.abandon
        self._held = ""
        self._unread: list[str] = []  # white space after `_held`, which decides nothing however long it runs
        self._passed = ""  # the last of the reasoning that was passed on, which may quote the tag that follows
        self._closing: str | None = None
        self._has_reasoned = False
        self._in_answer = False

    def write(self, text: str) -> None:
        if self._in_answer:
            self._sink.write(text)
            return
        self._unread.append(text)
        if not self._closing and text.isspace() and self._held[-1:].isspace():
            return
        self._held, self._unread = "".join([self._held, *self._unread]), []
        while self._read_reasoning(self._closing) if self._closing else self._read_opening():
            pass

    def flush(self) -> None:
        text, self._held, self._unread = "".join([self._held, *self._unread]), "", []
        if self._has_reasoned and not self._closing:
            text = text.lstrip()
        if text:
            (self._sink.write_reasoning if self._closing else self._sink.write)(text)

    def _read_opening(self) -> bool:
        if opening := _OPENING.match(self._held):
            self._closing, self._held = _TAGS[opening[1].lower()], self._held[opening.end() :]
            self._has_reasoned, self._passed = True, ""
            return True
        start = self._held.lstrip().lower()
        if not any(tag.startswith(start) for tag in _TAGS):
            self._in_answer = True
            self.flush()
        return False

    def _read_reasoning(self, closing: str) -> bool:
        text, start = self._passed + self._held, len(self._passed)
        if found := _find_closing(closing, text, start):
            end, self._held, self._closing = found.start(), text[found.end() :], None
        else:
            end = text.find(closing[0], max(start, len(text) - len(closing)))
            end = len(text) if end < 0 else end
            self._passed, self._held = text[:end][-_QUOTE_LENGTH:], text[end:]
        if end > start:
            self._sink.write_reasoning(text[start:end])
        return found is not None


def _find_closing(tag: str, text: str, start: int) -> re.Match[str] | None:
    return re.compile(_UNQUOTED + re.escape(tag), re.IGNORECASE | re.ASCII).search(text, start)


def _later_reasoning(text: str, *, may_be_open: bool) -> Iterator[tuple[int, str, int]]:
    """The start, text and end of each piece of reasoning that no tag at the start of the reply opens, in one pass."""
    position, in_code, in_argument = 0, False, False
    never_closed: set[str] = set()
    first_opening = text.find("<think")
    is_json = _START_OF_JSON.match(text) is not None
    while mark := _LATER_MARKS.search(text, position):
        position, name = mark.end(), mark["name"]
        if mark["argument"] is not None:
            in_argument = not mark["argument"]
        elif mark["fence"]:
            in_code = not in_code
        elif in_code or in_argument or name in never_closed:
            continue
        elif not name:
            if may_be_open and not 0 <= first_opening < position and not _is_mention(mark, is_json):
                yield 0, text[: mark.start()], position
                may_be_open = False
        elif closing := _find_closing(f"</{name}>", text, position):
            following = _NOT_BLANK.search(text, closing.end())
            position, may_be_open = following.start() if following else len(text), False
            yield mark.start(), text[mark.end() : closing.start()], position
        elif _REST_OF_SENTENCE.match(text, position):
            never_closed.add(name)
        else:  # the reply was cut off
            yield mark.start(), text[position:], len(text)
            return


def _is_mention(tag: re.Match[str], is_json: bool) -> bool:
    """Whether a lone closing tag is in the middle of a sentence, or in a string of a reply that is JSON."""
    before = tag.string[max(0, tag.start() - 2) : tag.start()]
    if is_json:
        return not before.endswith(("\n", "}", "]"))
    return not _END_OF_SENTENCE.search(before) and _REST_OF_SENTENCE.match(tag.string, tag.end()) is not None


def _is_thought(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _PART_TYPES


def _text_in(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text_in, value))
    return (value.get("text") if isinstance(value, dict) else value) or ""
