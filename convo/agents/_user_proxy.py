"""`UserProxyAgent`."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from convo.agents._conversable import CodeConfig, ConversableAgent, HumanInputMode
from convo.agents._model import LLMConfig
from convo.runtime._messages import MessageDict, Reply


class UserProxyAgent(ConversableAgent):
    """Stands in for a person, and runs the code and the tool calls that it is sent.

    With no `human_input_mode` it asks before every reply, as "ALWAYS" does, for as long as there is someone to ask.
    """

    DEFAULT_USER_PROXY_AGENT_DESCRIPTIONS: Mapping[str, str] = MappingProxyType(
        {
            "ALWAYS": "A person, who can answer questions, and can run Python or shell code and report the outcome.",
            "TERMINATE": "A user, who runs Python or shell code and reports the outcome.",
            "NEVER": "A computer, which does nothing but run the Python and shell code blocks that it is given.",
        }
    )

    def __init__(
        self,
        name: str,
        is_termination_msg: Callable[[MessageDict], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode | None = None,
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: CodeConfig = None,
        default_auto_reply: Reply = "",
        llm_config: LLMConfig = False,
        system_message: Any = "",
        description: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            name,
            system_message,
            is_termination_msg,
            max_consecutive_auto_reply,
            human_input_mode or "ALWAYS",
            function_map,
            code_execution_config,
            llm_config,
            default_auto_reply,
            description,
            **kwargs,
        )
        self._person.set_mode(self.human_input_mode, is_default=human_input_mode is None)
        if description is None:
            self.description = self.DEFAULT_USER_PROXY_AGENT_DESCRIPTIONS[self.human_input_mode]
