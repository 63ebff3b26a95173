"""A scripted model, for testing agents with no key and no network.

model = ScriptedModel([tool_call("add", a=1, b=2), "It is 3. TERMINATE"])
assistant = AssistantAgent("assistant", llm_config=model.llm_config)
"""

import json
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from convo.runtime._copying import SharedByCopies
from convo.runtime._messages import MessageDict, content_text, copy_plain

__all__ = ["ScriptExhausted", "ScriptedModel", "tool_call"]

# Text, a message, several calls to make at once, or an error to raise.
ScriptedReply = str | MessageDict | list[MessageDict] | Exception


class ScriptExhausted(AssertionError):
    """The model was asked more often than its script foresaw."""


def tool_call(name: str, /, **arguments: Any) -> MessageDict:
    """A reply that calls the tool `name` with these arguments. A list of them is one reply with several calls."""
    return {"content": None, "tool_calls": [{"function": {"name": name, "arguments": json.dumps(arguments)}}]}


@dataclass
class _Response:
    message: MessageDict
    model: str
    prompt_tokens: int


class ScriptedModel(SharedByCopies):
    """A model that gives prepared replies. Its `requests` holds what it was sent, and it counts a word as a token.

    Args:
        script: The replies in order, or `f(request)` that gives each. A reply is text, a message dict, a `tool_call`, a
            list of those calls, or an exception to raise.
        model: The name that it goes by in costs and events.
        price: The dollars for 1,000 tokens in, and for 1,000 out.
    """

    _counts_exactly = True  # so a count of 0 is not replaced by an estimate

    def __init__(
        self,
        script: Iterable[ScriptedReply] | Callable[[dict[str, Any]], ScriptedReply],
        *,
        model: str = "scripted",
        price: tuple[float, float] = (0, 0),
    ) -> None:
        self.requests: list[dict[str, Any]] = []
        self._replies = iter(() if callable(script) else [script] if isinstance(script, str) else script)
        self._script = script if callable(script) else self._next_reply
        self._entry = {"model": model, "model_client": self, "price": list(price)}
        self._lock = threading.Lock()

    @property
    def config(self) -> dict[str, Any]:
        """An entry for a config list."""
        return dict(self._entry)

    @property
    def llm_config(self) -> dict[str, Any]:
        """An `llm_config` for an agent that uses this model."""
        return {"config_list": [self.config]}

    def create(self, params: dict[str, Any]) -> _Response:
        """Keep the request `params`, and give the script's next reply. Raises `ScriptExhausted` if there is none."""
        self.requests.append(request := copy_plain(params))
        reply = self._script(request)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, list):
            reply = {"content": None, "tool_calls": [call for each in reply for call in each["tool_calls"]]}
        message = {"content": reply} if isinstance(reply, str) else reply
        return _Response(message, params["model"], sum(map(_words, params["messages"])))

    def message_retrieval(self, response: _Response) -> list[Any]:
        """The one reply in `response`: text, or a message dict."""
        return [response.message["content"] if response.message.keys() == {"content"} else response.message]

    def cost(self, response: _Response) -> float:
        """0 for any `response`, since the entry's `price` sets the cost."""
        return 0

    @staticmethod
    def get_usage(response: _Response) -> dict[str, Any]:
        """The tokens of `response`, in and out."""
        return {"prompt_tokens": response.prompt_tokens, "completion_tokens": _words(response.message)}

    def _next_reply(self, request: dict[str, Any]) -> ScriptedReply:
        with self._lock:
            reply = next(self._replies, None)
        if reply is None:
            asked = content_text(request["messages"][-1].get("content"))
            raise ScriptExhausted(f"The script has no reply for request {len(self.requests)}, which ends: {asked!r}")
        return reply


def _words(message: MessageDict) -> int:
    return len(content_text(message.get("content")).split())
