"""What it takes to join a conversation."""

from typing import Any, Protocol, runtime_checkable

from convo.runtime._messages import MessageDict, Reply


@runtime_checkable
class Agent(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str:
        """What the agent is for, as told to whoever picks speakers."""

    def send(self, message: MessageDict | str, recipient: "Agent", request_reply: bool | None = None) -> None: ...

    async def a_send(
        self, message: MessageDict | str, recipient: "Agent", request_reply: bool | None = None
    ) -> None: ...

    def receive(self, message: MessageDict | str, sender: "Agent", request_reply: bool | None = None) -> None: ...

    async def a_receive(
        self, message: MessageDict | str, sender: "Agent", request_reply: bool | None = None
    ) -> None: ...

    def generate_reply(
        self, messages: list[MessageDict] | None = None, sender: "Agent | None" = None, **kwargs: Any
    ) -> Reply: ...

    async def a_generate_reply(
        self, messages: list[MessageDict] | None = None, sender: "Agent | None" = None, **kwargs: Any
    ) -> Reply: ...


@runtime_checkable
class LLMAgent(Agent, Protocol):
    @property
    def system_message(self) -> Any: ...

    def update_system_message(self, system_message: str) -> None: ...
