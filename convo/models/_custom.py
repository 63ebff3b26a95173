"""The provider for a user's own model client."""

from collections.abc import Hashable
from typing import Any, ClassVar, Protocol

from convo.models._dialects import Dialect
from convo.models._entry import Entry
from convo.models._faults import BadReply
from convo.models._provider import Answer, TextSink
from convo.models._replies import normalise_response
from convo.models._wire import to_wire
from convo.runtime._drive import await_if_needed, run_blocking
from convo.runtime._messages import MessageDict

NO_MESSAGE = "message_retrieval returned no message"


class ModelClient(Protocol):
    """The protocol for a model of your own. `register_model_client` builds it as `cls(config_entry, **kwargs)`.

    Example:
        ```python
        class Echo:
            def __init__(self, config): ...

            def create(self, params):
                return SimpleNamespace(text=params["messages"][-1]["content"])

            def message_retrieval(self, response):
                return [response.text]

            def cost(self, response):
                return 0

            @staticmethod
            def get_usage(response):
                return {}

        client = OpenAIWrapper(model="echo", model_client_cls="Echo")
        client.register_model_client(Echo)
        ```
    """

    RESPONSE_USAGE_KEYS: ClassVar[tuple[str, ...]] = (
        "prompt_tokens",
        "completion_tokens",
        "total_tokens",
        "cost",
        "model",
    )

    class ModelClientResponseProtocol(Protocol):
        """The usual shape of a response. Any object will do that the client's other methods can read."""

        choices: list[Any]
        model: str

    def create(self, params: dict[str, Any]) -> Any:
        """Call the model. This may be a coroutine function.

        Args:
            params: `messages`, with the entry's `model` and request options such as `temperature` and `tools`.

        Returns:
            A response, which is passed to the other three methods.
        """

    def message_retrieval(self, response: Any) -> list[Any]:
        """Return a string or a message for each choice in `response`. A message may have `tool_calls`."""

    def cost(self, response: Any) -> float:
        """Return what `response` cost, in US dollars."""

    @staticmethod
    def get_usage(response: Any) -> dict[str, Any]:
        """Return the usage of `response`, as a dict with any of `RESPONSE_USAGE_KEYS`."""


class CustomProvider:
    """A `Provider` that answers for `entry` by calling `client`, a `ModelClient`.

    A response with no message in it is a failure, unless it `may_be_empty`.
    """

    name = "custom"

    def __init__(self, entry: Entry, client: Any, *, may_be_empty: bool = False) -> None:
        self.entry = entry
        self.client = client
        self._may_be_empty = may_be_empty
        self._dialect = entry.adjusted(Dialect())

    @property
    def label(self) -> str:
        """The model and the client's class."""
        return f"{self.entry.model or 'an entry'} from {type(self.client).__name__}"

    @property
    def identity(self) -> Hashable:
        """This provider itself, since nothing shows which clients share a server."""
        return self

    def list_price(self, prompt_tokens: int, completion_tokens: int) -> float:
        """Always 0, since a client reports its cost only after the call."""
        return 0

    async def complete(self, messages: list[MessageDict], sink: TextSink | None) -> Answer:
        """Pass `messages` to the client's `create`. `sink` gets the whole text at once, unless `stream` is set."""
        entry, options = self.entry, self.entry.request_options()
        params = options | {"messages": list(map(dict.copy, to_wire(messages, self._dialect)))}
        given = {"model": entry.model, "model_client_cls": entry.model_client_cls, "stream": entry.stream}
        params |= {key: value for key, value in given.items() if value}
        client_response = await await_if_needed(await run_blocking(lambda: self.client.create(params)))
        cost = self.client.cost(client_response)
        if not hasattr(client_response, "cost") and hasattr(client_response, "__dict__"):
            vars(client_response)["cost"] = cost  # clients written for AutoGen read it back in get_usage
        usage = dict(self.client.get_usage(client_response) or {})
        model = usage.get("model") or getattr(client_response, "model", None)
        counts = {key: usage.get(key) for key in ModelClient.RESPONSE_USAGE_KEYS[:3]}
        choices = [_choice(reply) for reply in self.client.message_retrieval(client_response)]
        if not choices and (client_response is None or not self._may_be_empty):
            raise BadReply(NO_MESSAGE)
        response = {"model": model, "choices": choices or [_choice(None)], "usage": counts}
        response = normalise_response(response, entry, entry.model, messages)
        if sink and not entry.stream and (text := response["choices"][0]["message"]["content"]):
            sink.write(text)  # for event listeners; with `stream` set, the client prints its own text
        return Answer(response, cost or 0, client_response)


def plain_message(reply: Any) -> MessageDict:
    """Convert `reply` to a message dict. It may be text, None, a dict, an SDK message or another object."""
    if reply is None or isinstance(reply, str):
        return {"content": reply}
    message: MessageDict = _to_plain_data(reply)
    return message


def _choice(reply: Any) -> dict[str, Any]:
    message = plain_message(reply)
    default_reason = "tool_calls" if message.get("tool_calls") else "stop"
    return {"finish_reason": message.pop("finish_reason", default_reason), "message": message}


def _to_plain_data(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, list | tuple):
        return [_to_plain_data(item) for item in value]
    if isinstance(value, dict) or hasattr(value, "__dict__"):
        return {key: _to_plain_data(item) for key, item in (value if isinstance(value, dict) else vars(value)).items()}
    return value
