"""What it takes to join a conversation."""

from typing import Any, Protocol, runtime_checkable

from convo.runtime._messages import MessageDict, Reply


@runtime_checkable
class Agent(Protocol):
    """What an object needs in order to join a conversation. Most programs subclass `ConversableAgent` instead."""

    @property
    def name(self) -> str:
        """How other agents and their models know this one."""

    @property
    def description(self) -> str:
        """What the agent is for, as told to whoever picks speakers."""

    def send(self, message: MessageDict | str, recipient: "Agent", request_reply: bool | None = None) -> None:
        """Hand `message` to the `receive` of `recipient`, who replies if `request_reply` is true."""

    async def a_send(self, message: MessageDict | str, recipient: "Agent", request_reply: bool | None = None) -> None:
        """The async form of `send`."""

    def receive(self, message: MessageDict | str, sender: "Agent", request_reply: bool | None = None) -> None:
        """Take `message` from `sender`, and send a reply if `request_reply` is true."""

    async def a_receive(self, message: MessageDict | str, sender: "Agent", request_reply: bool | None = None) -> None:
        """The async form of `receive`."""

    def generate_reply(
        self, messages: list[MessageDict] | None = None, sender: "Agent | None" = None, **kwargs: Any
    ) -> Reply:
        """The reply to `messages`, or else to the history with `sender`. None ends the chat."""

    async def a_generate_reply(
        self, messages: list[MessageDict] | None = None, sender: "Agent | None" = None, **kwargs: Any
    ) -> Reply:
        """The async form of `generate_reply`."""


@runtime_checkable
class LLMAgent(Agent, Protocol):
    """An agent that has a model, and so a system message."""

    @property
    def system_message(self) -> Any:
        """What this agent's model is told first."""

    def update_system_message(self, system_message: str) -> None:
        """Use `system_message` from the next model call on."""
