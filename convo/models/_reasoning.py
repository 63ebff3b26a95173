"""Parts a model's reasoning from its answer, whether the reasoning comes in tags, in a field or as parts.

Every provider's reply passes through here, so the rest of convo sees only the answer.
"""

import re
from collections.abc import Mapping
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
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, _TAGS))})", re.IGNORECASE | re.ASCII)
# A tag inside backticks or quotes, or in the middle of a sentence, is only being talked about.
_LATER_TAGS = re.compile(
    r"""(?<![`"'(\\])</think>(?![`"',.)]| [a-z])|^<(?P<name>think|thinking)>(?P<inside>.*?)</(?P=name)>\s*""",
    re.DOTALL | re.MULTILINE,
)
_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_PART_TYPES = ("thinking", "reasoning")


class Parted(NamedTuple):
    """A reply's reasoning and its answer."""

    reasoning: str
    answer: str


def split_tags(text: str) -> Parted:
    """Part the reasoning in tags from the rest of `text`. Text with no such reasoning is the answer, unchanged.

    Reasoning opens the reply, or is a `<think>` or `<thinking>` block that begins a line outside any code block. Some
    templates write the opening tag themselves, so a lone `</think>` ends reasoning too.
    """
    thoughts = []
    while opening := _OPENING.match(text):
        thought, _, text = _partition(text[opening.end() :], _TAGS[opening[1].lower()])
        thoughts.append(thought)
    kept, position = [], 0
    for tag in _LATER_TAGS.finditer(text) if "</think" in text else ():
        before = text[position : tag.start()]
        if tag["name"] and not _is_in_code(text, tag.start()):
            kept.append(before)
            thoughts.append(tag["inside"])
        elif not (tag["name"] or thoughts or "<think>" in before or _is_in_code(text, tag.start())):
            thoughts.append(before)
        else:
            continue
        position = tag.end()
    if not thoughts:
        return Parted("", text)
    return Parted(joined(*thoughts), "".join([*kept, text[position:]]).lstrip())


def split_parts(content: list[Any]) -> Parted:
    """Part `content`, a list of typed parts such as Mistral's reasoning models send."""
    thoughts = (part.get(part["type"]) or part.get("text") for part in content if _is_thought(part))
    return Parted("".join(map(_text_in, thoughts)), _text_in([part for part in content if not _is_thought(part)]))


def in_fields(message: Mapping[str, Any]) -> str:
    """The reasoning in the fields of a message or of a streamed delta. A server may give it in several at once."""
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
        self._closing: str | None = None
        self._has_reasoned = False
        self._in_answer = False

    def write(self, text: str) -> None:
        if self._in_answer:
            self._sink.write(text)
            return
        self._held += text
        while self._read_reasoning(self._closing) if self._closing else self._read_opening():
            pass

    def flush(self) -> None:
        text, self._held = self._held, ""
        if self._has_reasoned and not self._closing:
            text = text.lstrip()
        if text:
            (self._sink.write_reasoning if self._closing else self._sink.write)(text)

    def _read_opening(self) -> bool:
        if opening := _OPENING.match(self._held):
            self._closing, self._held = _TAGS[opening[1].lower()], self._held[opening.end() :]
            self._has_reasoned = True
            return True
        start = self._held.lstrip().lower()
        if not any(tag.startswith(start) for tag in _TAGS):
            self._in_answer = True
            self.flush()
        return False

    def _read_reasoning(self, closing: str) -> bool:
        thought, closed, self._held = _partition(self._held, closing)
        if closed:
            self._closing = None
        elif (cut := thought.find(closing[0], -len(closing))) >= 0:
            thought, self._held = thought[:cut], thought[cut:]
        if thought:
            self._sink.write_reasoning(thought)
        return closed


def _partition(text: str, tag: str) -> tuple[str, bool, str]:
    found = re.search(re.escape(tag), text, re.IGNORECASE | re.ASCII)
    return (text[: found.start()], True, text[found.end() :]) if found else (text, False, "")


def _is_in_code(text: str, position: int) -> bool:
    return text.count("```", 0, position) % 2 == 1


def _is_thought(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _PART_TYPES


def _text_in(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text_in, value))
    return (value.get("text") if isinstance(value, dict) else value) or ""
