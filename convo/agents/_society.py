"""`SocietyOfMindAgent`."""

from collections.abc import Callable
from typing import Any

from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.agents._reply_functions import ReplyFunction, Verdict, anyone
from convo.agents._stop_word import conclusion
from convo.agents._summary import plain_answer
from convo.io._transcript import is_silent
from convo.runtime._drive import call_method, settle
from convo.runtime._messages import MessageDict, as_prose

_PROMPT = (
    "Your team has just worked on the request at the top. Write the reply to whoever made it. They have not seen the "
    "discussion, so make the reply complete, and do not mention the team."
)
_AFTER_THE_TERMINATION_CHECK = 2


class SocietyOfMindAgent(ConversableAgent):
    """Looks like one agent from outside, and holds a group chat before each reply.

    `response_preparer` turns that chat into the reply: a prompt for this agent's model, or `f(agent, messages)`.
    With neither, an agent that has a model writes the reply, and any other passes on the group's conclusion.
    """

    def __init__(
        self,
        name: str,
        chat_manager: Any,
        response_preparer: str | Callable[..., Any] | None = None,
        is_termination_msg: Callable[[MessageDict], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        **kwargs: Any,
    ) -> None:
        options: dict[str, Any] = {"system_message": "", "llm_config": False, **kwargs}
        super().__init__(
            name,
            is_termination_msg=is_termination_msg,
            max_consecutive_auto_reply=max_consecutive_auto_reply,
            **options,
        )
        if isinstance(response_preparer, str):
            self._client_for("follow the prompt in response_preparer")
        self.response_preparer = response_preparer
        self._chat_manager = chat_manager
        deliberate = ReplyFunction(SocietyOfMindAgent._deliberate, anyone, SocietyOfMindAgent._deliberate)
        self._reply_functions.insert(_AFTER_THE_TERMINATION_CHECK, deliberate)

    @property
    def chat_manager(self) -> Any:
        return self._chat_manager

    def update_chat_manager(self, chat_manager: Any) -> None:
        self._chat_manager = chat_manager

    async def _deliberate(self, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        manager = self._chat_manager
        *earlier, request = as_prose(messages)
        self.clear_history(manager)
        manager._prepare_chat(self, True, reply_at_receive=True)
        await manager._brief(earlier)
        opening = {"content": request["content"]}
        result = await call_method(
            self, "initiate_chat", manager, message=opening, clear_history=False, silent=is_silent(self)
        )
        inner = result.chat_history
        if callable(self.response_preparer):
            return True, await settle(self.response_preparer(self, inner))
        if self.client is None:
            return True, conclusion(inner).strip()
        instruction = {"role": "system", "content": self.response_preparer or _PROMPT}
        return True, await plain_answer(self, [*as_prose(inner), instruction])
