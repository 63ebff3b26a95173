"""The part of an agent that has a model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from convo.agents._protocols import Agent
from convo.agents._reply_functions import PASS, Verdict
from convo.agents._replying import ReplyingAgent
from convo.io._transcript import LiveReply, is_silent, say
from convo.runtime._drive import run_async, run_sync
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._messages import PROVIDER_FIELDS, MessageDict, Origin, content_text, copy_plain, has_calls
from convo.runtime._usage import UsageSummary, cost_report

if TYPE_CHECKING:
    from convo.models._wrapper import OpenAIWrapper

LLMConfig = Mapping[str, Any] | Literal[False] | None


class ModelUser(ReplyingAgent):
    DEFAULT_CONFIG: LLMConfig = False

    def _set_up_model(self, llm_config: LLMConfig, system_message: Any) -> None:
        if isinstance(system_message, Mapping) and system_message.keys() & {"config_list", "model", "api_key"}:
            # It would be sent to a model as text, keys and all.
            raise MisuseError("An agent's second argument is its system_message. Pass the config as llm_config=...")
        self._oai_system_message: list[MessageDict] = [{"content": system_message, "role": "system"}]
        self.client_cache: Any = None
        chosen = self.DEFAULT_CONFIG if llm_config is None else llm_config
        if chosen is not False and not isinstance(chosen, Mapping):
            hint = ' Wrap a list as {"config_list": [...]}.' if isinstance(chosen, list) else ""
            raise MisuseError(f"llm_config must be a dict or False, not a {type(chosen).__name__}.{hint}")
        self.client: OpenAIWrapper | None = None if chosen is False else client_for(chosen)
        self.llm_config: dict[str, Any] | Literal[False] = False if chosen is False else copy_plain(dict(chosen))

    @property
    def system_message(self) -> Any:
        return self._oai_system_message[0]["content"]

    def update_system_message(self, system_message: str) -> None:
        self._oai_system_message = [{"content": system_message, "role": "system"}]

    def register_model_client(self, model_client_cls: type[Any], **kwargs: Any) -> None:
        """Supply the class that a config entry names in `model_client_cls`."""
        self._client_for("use a model client").register_model_client(model_client_cls, **kwargs)

    def generate_oai_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        """The model's reply. `config` may be another `OpenAIWrapper` to use."""
        return run_sync(self._model_reply(self._messages_for(messages, sender), sender, config))

    async def a_generate_oai_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        return await run_async(self._model_reply(self._messages_for(messages, sender), sender, config))

    def get_total_usage(self) -> UsageSummary | None:
        return self.client.total_usage_summary if self.client else None

    def get_actual_usage(self) -> UsageSummary | None:
        """Usage without the replies that came from a cache."""
        return self.client.actual_usage_summary if self.client else None

    def print_usage_summary(self, mode: str | Sequence[str] = ("actual", "total")) -> None:
        say(f"Agent '{self.name}':" if self.client else f"Agent '{self.name}' has no model, and so no cost.")
        if self.client:
            self.client.print_usage_summary(mode)

    def _client_for(self, purpose: str) -> "OpenAIWrapper":
        if self.client is None:
            raise MisuseError(f"{self.name} needs an llm_config to {purpose}.")
        return self.client

    async def _request(self, messages: list[MessageDict], sender: Agent | None) -> list[MessageDict]:
        return self._histories.request(self._oai_system_message, messages, self, sender)

    def _borrowed_tools(self, sender: Agent | None) -> list[dict[str, Any]]:
        return []

    async def _model_reply(self, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        client = self.client if config is None else config
        if client is None:
            return PASS
        message = await self._ask_model(client, messages, sender, self._borrowed_tools(sender))
        return True, message if has_calls(message) else content_text(message.get("content"))

    async def _ask_model(
        self, client: Any, messages: list[MessageDict], sender: Agent | None, tools: list[dict[str, Any]]
    ) -> MessageDict:
        """Any `tools` take the place of those in the config."""
        from convo.models._wrapper import ask

        live = None if is_silent(self) else LiveReply(self.name, sender.name if sender else None)
        request, extra = await self._request(messages, sender), {"tools": tools} if tools else {}
        message = await ask(client, request, agent=self, cache=self.client_cache, live=live, **extra)
        origin = Origin(from_model=True)
        if not has_calls(message):  # a message with calls is sent as a dict, and carries its own fields
            shown = live is not None and live.started
            origin = Origin(from_model=True, already_shown=shown, provider_fields=message.get(PROVIDER_FIELDS))
        self._note_draft(sender, content_text(message.get("content")), origin)
        return message


def client_for(llm_config: Mapping[str, Any]) -> "OpenAIWrapper":
    from convo.models._wrapper import OpenAIWrapper

    client = OpenAIWrapper(**llm_config)
    for number, entry in enumerate(client._entries, 1):
        if not (entry.model or entry.is_custom or entry.azure_deployment or entry.api_type == "local"):
            where = f"config_list entry {number}" if llm_config.get("config_list") else "llm_config"
            raise ConfigError(
                f"{where} names no model. Add one, as in "
                '{"model": "gpt-4o"} or {"config_list": [{"model": "gpt-4o"}]}; or pass llm_config=False.'
            )
    return client


def gather_usage_summary(agents: Iterable[Agent]) -> dict[str, UsageSummary]:
    """What these agents have used since they were made or reset, in the shape of `ChatResult.cost`."""
    clients = {id(client): client for agent in agents if (client := getattr(agent, "client", None))}
    return cost_report(client._ledger for client in clients.values())
