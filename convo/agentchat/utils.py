"""AutoGen's helpers for chats and their messages."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from convo.agents._chat import check_summary_method
from convo.agents._model import gather_usage_summary
from convo.runtime._errors import MisuseError

__all__ = ["consolidate_chat_info", "gather_usage_summary", "parse_tags_from_content"]

# A value ends at the quote before the next attribute or the end, so it may hold apostrophes.
_ATTRIBUTE = re.compile(r"""(?<!\S)([\w-]++)=(["'])(.*?)\2(?=\s++[\w-]++=["']|\s*+/?\Z)""")


def consolidate_chat_info(
    chat_info: Mapping[str, Any] | Sequence[Mapping[str, Any]], uniform_sender: Any = None
) -> None:
    """Check chats before any of them starts.

    Args:
        chat_info: One entry for `initiate_chats`, or a list of them.
        uniform_sender: The sender of them all, if they do not each name one.

    Raises:
        AssertionError: A chat lacks a sender or a recipient, or its `summary_method` cannot work.
    """
    for chat in [chat_info] if isinstance(chat_info, Mapping) else chat_info:
        sender = chat.get("sender") if uniform_sender is None else uniform_sender
        if sender is None or "recipient" not in chat:
            raise MisuseError("Each chat needs a 'sender' and a 'recipient'.")
        check_summary_method(chat.get("summary_method"), sender, chat["recipient"])


def parse_tags_from_content(tag: str, content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Find tags such as `<img cat.png>` or `<audio text="Hello" voice="low">` in a message.

    Args:
        tag: The tag's name.
        content: A message's content: text, or a list of parts.

    Returns:
        A dictionary for each tag, with "tag", "match" (the `re.Match`) and "attr" (its quoted attributes by name,
        and anything else that it holds as "src").
    """
    if not isinstance(content, str | list):
        raise MisuseError(f"content is text or a list of parts, not {type(content).__name__}.")
    texts = [content] if isinstance(content, str) else [part["text"] for part in content if part.get("type") == "text"]
    pattern = re.compile(rf"<{re.escape(tag)} (.*?)>")
    return [
        {"tag": tag, "attr": _attributes(found[1]), "match": found}
        for text in texts
        for found in pattern.finditer(text)
    ]


def _attributes(inside: str) -> dict[str, str]:
    rest = _ATTRIBUTE.sub("", inside).strip()
    return ({"src": rest} if rest not in ("", "/") else {}) | {
        name: value for name, _, value in _ATTRIBUTE.findall(inside)
    }
