"""The printed conversation, in AutoGen's format."""

import re
from collections.abc import Mapping
from typing import Any

from termcolor import colored

from convo.io.base import IOStream
from convo.runtime._chat import current_chat
from convo.runtime._messages import content_text

RULE = "-" * 80

# Control and direction characters would let a model redraw the terminal, or hide code from the person approving it.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_chars(text: str) -> str:
    """`text`, safe to write to a terminal."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


class WithoutTranscript:
    """The base of a stream that is given no messages and no notices, since events carry those."""


def is_silent(agent: Any = None) -> bool:
    """Whether notices are off."""
    return isinstance(IOStream.get_default(), WithoutTranscript) or is_set_silent(agent)


def is_set_silent(agent: Any) -> bool:
    """An agent's own setting wins over its chat's."""
    if (own := getattr(agent, "silent", None)) is not None:
        return bool(own)
    chat = current_chat()
    return chat is not None and chat.silent


def say(text: str, color: str | None = None) -> None:
    IOStream.get_default().print(
        colored(escape_control_chars(text), color) if color else escape_control_chars(text), flush=True
    )


def notice(text: str, agent: Any = None, color: str = "red") -> None:
    if not is_silent(agent):
        say(f"\n>>>>>>>> {text}", color)


def show_next_speaker(name: str) -> None:
    say(f"\nNext speaker: {name}\n", "green")


def show_message(message: Mapping[str, Any], sender: str, recipient: str) -> None:
    if isinstance(IOStream.get_default(), WithoutTranscript):
        return
    for response in message.get("tool_responses") or ():
        show_message(response, sender, recipient)
    role = message.get("role")
    if role == "tool" and message.get("tool_responses"):
        return  # its content only repeats those responses
    _show_heading(sender, recipient)
    if role in ("tool", "function"):
        subject = message.get("tool_call_id" if role == "tool" else "name")
        _show_framed(f"Response from calling {role} ({subject})", content_text(message.get("content")))
    elif message.get("content") is not None:
        say(content_text(message["content"]))
    if function := message.get("function_call"):
        _show_call("Suggested function call", function)
    for call in message.get("tool_calls") or ():
        _show_call(f"Suggested tool call ({call.get('id')})", call.get("function") or {})
    say(f"\n{RULE}")


class LiveReply:
    """Prints a reply token by token, as the same entry that `show_message` would print afterwards."""

    def __init__(self, sender: str | None = None, recipient: str | None = None) -> None:
        self._pair = (sender, recipient) if sender and recipient else None
        self.started = False

    def write(self, text: str) -> None:
        if not self.started and self._pair:
            _show_heading(*self._pair)
        self.started = True
        IOStream.get_default().print(escape_control_chars(text), end="", flush=True)

    def finish(self) -> None:
        if self.started:
            say(f"\n\n{RULE}" if self._pair else "")

    def abandon(self) -> None:
        if self.started:
            say("\n\n>>>>>>>> THAT REPLY BROKE OFF AND IS DISCARDED.", "red")
        self.started = False


def _show_heading(sender: str, recipient: str) -> None:
    IOStream.get_default().print(
        colored(escape_control_chars(sender), "yellow"), escape_control_chars(f"(to {recipient}):\n"), flush=True
    )


def _show_call(kind: str, function: Mapping[str, Any]) -> None:
    _show_framed(f"{kind}: {function.get('name')}", f"Arguments: \n{function.get('arguments')}")


def _show_framed(title: str, body: str) -> None:
    top = f"***** {title} *****"
    say(top, "green")
    say(body)
    say("*" * len(top), "green")
