"""`RetrieveAssistantAgent`."""

from typing import Any

from convo.agents._assistant import AssistantAgent
from convo.agents._protocols import Agent
from convo.agents._replies import AFTER_THE_TERMINATION_CHECK, PASS, Verdict
from convo.agents._stopping import STOP_WORD
from convo.runtime._code_report import reports_success
from convo.runtime._messages import MessageDict, content_text

_SYSTEM_MESSAGE = "You answer from the passages of documents that you are given, and add nothing that they do not say."


class RetrieveAssistantAgent(AssistantAgent):
    """An assistant for a `RetrieveUserProxyAgent`. It ends the chat once its code has run without an error."""

    DEFAULT_SYSTEM_MESSAGE = _SYSTEM_MESSAGE

    def __init__(self, name: str, system_message: Any = _SYSTEM_MESSAGE, *args: Any, **kwargs: Any) -> None:
        super().__init__(name, system_message, *args, **kwargs)
        self.register_reply([Agent, None], _stop_after_success, AFTER_THE_TERMINATION_CHECK)


def _stop_after_success(agent: Agent, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
    succeeded = messages and reports_success(content_text(messages[-1].get("content")))
    return (True, STOP_WORD) if succeeded else PASS
