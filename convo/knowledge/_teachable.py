"""`TeachableAgent`."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from convo.agents._conversable import ConversableAgent, HumanInputMode
from convo.agents._model import LLMConfig
from convo.knowledge._teachability import Teachability
from convo.runtime._errors import ConfigError

_SYSTEM_MESSAGE = (
    "You are an assistant with a long-term memory: the facts and functions that you are taught are kept for later "
    "chats. Use what you remember, and call a learned function whenever one fits the request. "
    "When you have dealt with the request, end your message with TERMINATE."
)


class TeachableAgent(ConversableAgent):
    """An agent with a `Teachability`, which is its `teachability`. `teach_config` holds the arguments for that."""

    def __init__(
        self,
        name: str = "teachableagent",
        system_message: Any = _SYSTEM_MESSAGE,
        human_input_mode: HumanInputMode = "NEVER",
        llm_config: LLMConfig = None,
        analyzer_llm_config: LLMConfig = None,
        teach_config: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, system_message, human_input_mode=human_input_mode, llm_config=llm_config, **kwargs)
        self._client_for("be taught")
        options = {"llm_config": analyzer_llm_config, **(teach_config or {})}
        prepopulate, accepted = options.pop("prepopulate", False), signature(Teachability).parameters
        if unknown := [key for key in options if key not in accepted]:
            raise ConfigError(f"teach_config has no key {unknown[0]!r}. Its keys are: {', '.join(accepted)}.")
        self.teachability = Teachability(**options)
        self.teachability.add_to_agent(self)
        if prepopulate:
            self.teachability.prepopulate_db()

    def learn_from_user_feedback(self) -> None:
        """Early AutoGen 0.2 learned only when this was called. Here each message is learned from as it comes."""

    def close_db(self) -> None:
        """Early AutoGen 0.2 saved only when this was called. Here each memory is saved as it is learned."""
