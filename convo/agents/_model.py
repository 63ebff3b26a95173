"""From an agent to its model. Every call that an agent makes passes through `ask_model`.

The model client is imported on first use, since many agents have no model.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from convo.agents._protocols import Agent
from convo.io._transcript import LiveReply
from convo.models._config_lists import NoMatches
from convo.models._llm_config import LLMConfig, LLMConfigEntry
from convo.runtime._chat import UsageSummary, cost_report
from convo.runtime._drive import run_blocking
from convo.runtime._errors import MisuseError
from convo.runtime._messages import (
    PROVIDER_FIELDS,
    MessageDict,
    Origin,
    Reply,
    content_text,
    copy_plain,
    has_calls,
    without_charts,
)

if TYPE_CHECKING:
    from convo.models._wrapper import OpenAIWrapper

ConfigArgument = Mapping[str, Any] | Sequence[Mapping[str, Any]] | Literal[False] | None
_MADE_INTO_LLM_CONFIG = (LLMConfig, LLMConfigEntry, list, tuple)
Override = Callable[[Any, list[MessageDict], Any], Reply]


class ModelRequest:
    """One call's settings, which AutoGen's `_generate_oai_reply_from_client` has no parameters for."""

    def __init__(self, agent: Any, live: LiveReply | None = None, **options: Any) -> None:
        """`live` shows the reply as it streams. `options` take the place of those in the config."""
        self._agent = agent
        self._live = live
        self._options = options
        self._message: MessageDict = {}

    async def send(self, client: Any, messages: list[MessageDict], cache: Any) -> MessageDict:
        from convo.models._wrapper import ask

        self._message = await ask(client, messages, agent=self._agent, cache=cache, live=self._live, **self._options)
        return self._message

    def origin_of(self, reply: MessageDict) -> Origin:
        # A message with calls is sent as a dict, and carries its own fields.
        if has_calls(reply) or content_text(reply.get("content")) != content_text(self._message.get("content")):
            return Origin(from_model=True)
        shown = self._live is not None and self._live.started
        return Origin(from_model=True, already_shown=shown, provider_fields=self._message.get(PROVIDER_FIELDS))


request_in_progress: ContextVar[ModelRequest | None] = ContextVar("convo_model_request", default=None)


def ask_model(
    request: ModelRequest, client: Any, messages: list[MessageDict], cache: Any, override: Override | None
) -> Awaitable[MessageDict | None]:
    """The model's message. An `override` may be a filter, so it holds in async chats too. It may return None."""
    if override is None:
        return request.send(client, messages, cache)
    return _ask_through(override, request, client, messages, cache)


async def _ask_through(
    override: Override, request: ModelRequest, client: Any, messages: list[MessageDict], cache: Any
) -> MessageDict | None:
    token = request_in_progress.set(request)
    try:
        reply = await run_blocking(partial(override, client, messages, cache))
    finally:
        request_in_progress.reset(token)
    return {"role": "assistant", "content": reply} if isinstance(reply, str) else reply


async def plain_answer(
    agent: Any,
    messages: list[MessageDict],
    *,
    client: Any = None,
    cache: Any = None,
    beside: Any = None,
    **options: Any,
) -> str:
    """Text from an agent's model, for the engine's own use: not streamed, and in no format but one in `options`.

    The request passes the override of the agent that asks `beside` this one, if that has one, or else this one's. A hit
    of one of the agent's guardrails raises `ModelError`.
    """
    overrides = (each._model_filter() for each in (beside, agent) if hasattr(each, "_model_filter"))
    request = ModelRequest(agent, **{"response_format": None, "stream": False, **options})
    cache = agent.client_cache if cache is None else cache
    messages = list(map(without_charts, messages))  # choosing a speaker or summing up is not worth an image
    override = next(filter(None, overrides), None)
    if override is not None and beside is not None:
        override = partial(_call_by_keyword, override)

    async def answer() -> str:
        message = await ask_model(request, client or agent.client, messages, cache, override)
        return content_text((message or {}).get("content"))

    if not (getattr(agent, "_input_guardrails", ()) or getattr(agent, "_output_guardrails", ())):
        return await answer()
    text: str = await agent._past_guardrails(messages, answer)
    return text


def _call_by_keyword(override: Callable[..., Reply], client: Any, messages: list[MessageDict], cache: Any) -> Reply:
    """For a summary, AutoGen passes the arguments by name, and wrappers and mocks look for them there."""
    return override(llm_client=client, messages=messages, cache=cache)


def as_reply(message: MessageDict) -> MessageDict | str:
    """A reply is text, unless it has calls."""
    return message if has_calls(message) else content_text(message.get("content"))


def checked_config(
    llm_config: ConfigArgument, default: ConfigArgument, system_message: Any
) -> dict[str, Any] | Literal[False]:
    """An agent's own copy of its config: the one given, or else the `with` block's, or else its class's `default`."""
    if isinstance(system_message, Mapping) and system_message.keys() & {"config_list", "model", "api_key"}:
        # It would be sent to a model as text, keys and all.
        raise MisuseError("An agent's second argument is its system_message. Pass the config as llm_config=...")
    if llm_config is None:
        llm_config = LLMConfig.get_current_llm_config() or default
    if llm_config is False:
        return False
    if isinstance(llm_config, _MADE_INTO_LLM_CONFIG):
        return LLMConfig.ensure_config(llm_config)
    if not isinstance(llm_config, Mapping):
        raise MisuseError(
            f"llm_config must be a dict, an LLMConfig, a list of entries or False, not a {type(llm_config).__name__}."
        )
    config = dict(llm_config)
    # A copy would forget why a filter left the list empty, which is what `client_for` has to say.
    return config if isinstance(config.get("config_list"), NoMatches) else copy_plain(config)


def client_for(llm_config: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> "OpenAIWrapper":
    from convo.models._wrapper import OpenAIWrapper

    settings = llm_config if isinstance(llm_config, Mapping) else {"config_list": llm_config}
    client = OpenAIWrapper(**settings)
    client._require_models(are_listed=bool(settings.get("config_list")))
    return client


def gather_usage_summary(agents: Iterable[Agent]) -> dict[str, UsageSummary]:
    """Add up what agents have used since they were made or reset.

    Args:
        agents: Any agents. Those with no model count for nothing, and a shared client counts once.

    Returns:
        Tokens and cost by model, in the shape of `ChatResult.cost`.
    """
    clients = {id(client): client for agent in agents if (client := getattr(agent, "client", None))}
    return cost_report(client._ledger for client in clients.values())
