"""`SocietyOfMindAgent`."""

from collections.abc import Callable, Mapping
from typing import Any

from convo.agents._conversable import CodeConfig, ConversableAgent, HumanInputMode
from convo.agents._model import ConfigArgument, plain_answer
from convo.agents._protocols import Agent
from convo.agents._replies import AFTER_THE_TERMINATION_CHECK, PASS, Verdict, built_in
from convo.agents._stopping import conclusion
from convo.io._transcript import is_silent
from convo.runtime._drive import await_if_needed, call_method, run_sync
from convo.runtime._messages import MessageDict, Reply, as_prose

_PROMPT = (
    "Your team has just worked on the request at the top. Write the reply to whoever made it. They have not seen the "
    "discussion, so make the reply complete, and do not mention the team."
)


class SocietyOfMindAgent(ConversableAgent):
    """An agent that holds a group chat before each reply, and looks like one agent from outside.

    Each inner chat starts afresh, and its members are first told the outer conversation.

    Args:
        name: How other agents and their models know it.
        chat_manager: The `GroupChatManager` of the inner group.
        response_preparer: What turns the inner chat into the reply: a prompt for this agent's model, or
            `f(agent, messages)`. By default its model writes the reply; if it has none, the group's last word is it.
        is_termination_msg: `f(message)`, true for a message that ends the outer chat.
        max_consecutive_auto_reply: How often in a row it replies to one sender with no person.
        human_input_mode: When a person is asked: "ALWAYS", "TERMINATE" or "NEVER".
        function_map: The functions that it runs when a member of the group calls them, by name.
        code_execution_config: Where it runs the code that it is sent. False runs none.
        llm_config: The model that writes the reply.
        default_auto_reply: What it says when nothing else has a reply.
        **kwargs: Any other argument of `ConversableAgent`.
    """

    def __init__(
        self,
        name: str,
        chat_manager: Any,
        response_preparer: str | Callable[..., Any] | None = None,
        is_termination_msg: Callable[[MessageDict], Any] | None = None,
        max_consecutive_auto_reply: int | None = None,
        human_input_mode: HumanInputMode = "TERMINATE",
        function_map: Mapping[str, Callable[..., Any]] | None = None,
        code_execution_config: CodeConfig = False,
        llm_config: ConfigArgument = False,
        default_auto_reply: Reply = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            name,
            kwargs.pop("system_message", ""),
            is_termination_msg,
            max_consecutive_auto_reply,
            human_input_mode,
            function_map,
            code_execution_config,
            llm_config,
            default_auto_reply,
            **kwargs,
        )
        if isinstance(response_preparer, str):
            self._client_for("follow the prompt in response_preparer")
        self.response_preparer = response_preparer
        self._chat_manager = chat_manager
        self._reply_order.insert(AFTER_THE_TERMINATION_CHECK, SocietyOfMindAgent.generate_inner_monologue_reply)

    @property
    def chat_manager(self) -> Any:
        """The manager of the inner group."""
        return self._chat_manager

    def update_chat_manager(self, chat_manager: Any) -> None:
        """Hold later inner chats with the group of `chat_manager`."""
        self._chat_manager = chat_manager

    def generate_inner_monologue_reply(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: Any = None
    ) -> Verdict:
        """The reply function that puts the last message to the inner group.

        Args:
            messages: The outer conversation. By default the history with `sender`.
            sender: Whom the reply is for.
            config: Not used.

        Returns:
            `(True, reply)`, or `(False, None)` if there is no group or no message.
        """
        return run_sync(self._deliberate(self._messages_for(messages, sender), sender, config))

    async def _deliberate(self, messages: list[MessageDict], sender: Agent | None, config: Any) -> Verdict:
        manager = self._chat_manager
        if manager is None or not messages:
            return PASS
        *earlier, request = as_prose(messages)
        self.clear_history(manager)
        manager._prepare_chat(self, True, False)
        await manager._brief(earlier)
        opening = {"content": request["content"]}
        result = await call_method(
            self, "initiate_chat", manager, message=opening, clear_history=False, silent=is_silent(self)
        )
        inner = result.chat_history
        if callable(self.response_preparer):
            return True, await await_if_needed(self.response_preparer(self, inner))
        if self.client is None:
            return True, conclusion(inner).strip()
        instruction = {"role": "system", "content": self.response_preparer or _PROMPT}
        discussion = [message | {"role": "user"} for message in as_prose(inner)]
        return True, await plain_answer(self, [*discussion, instruction])


built_in(SocietyOfMindAgent._deliberate, SocietyOfMindAgent.generate_inner_monologue_reply)
