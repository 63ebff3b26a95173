"""One run of a group: each message goes to every member, and then one of them answers."""

from typing import TYPE_CHECKING, Any

from convo.agents import _code_reply as code
from convo.agents._messaging import MessagingAgent
from convo.agents._protocols import Agent
from convo.agents._stop_word import is_stop_word, satisfies, signs_off
from convo.exception_utils import NoEligibleSpeaker
from convo.io._transcript import is_silent, say
from convo.runtime._chat import StopReason, note_stop, noted_stop
from convo.runtime._drive import call_method, is_replaced
from convo.runtime._messages import UNKNOWN_ORIGIN, Message, MessageDict, Origin, Reply, content_text

if TYPE_CHECKING:
    from convo.groupchat._group import GroupChat
    from convo.groupchat._manager import GroupChatManager

_RECEIVING = ("receive", "a_receive", "_process_received_message", "_print_received_message")


class Relay:
    """Passes messages on to the members. One who has not changed how it receives just gets the shared record."""

    def __init__(self, manager: "GroupChatManager", group: "GroupChat") -> None:
        self._manager = manager
        self._group = group
        self._is_plain: dict[Agent, bool] = {}
        self._manager_is_plain = not any(
            is_replaced(manager, MessagingAgent, name) or manager.hook_lists[f"{prefix}process_message_before_send"]
            for name, prefix in (("send", ""), ("a_send", "a_"))
        )

    async def broadcast(self, message: MessageDict, speaker: Agent | None, origin: Origin = UNKNOWN_ORIGIN) -> None:
        manager, relayed = self._manager, Origin(from_model=origin.from_model, relayed=True)
        record = Message(message, manager.name, relayed)
        sent, heard = record.view(own=True), record.view(own=False)
        member: Any
        for member in self._group.agents:
            if member is speaker:
                continue
            if self._is_plain.get(member) or self._check(member):
                manager._histories.add_seen(member, record, sent)
                member._histories.add_seen(manager, record, heard)
            else:
                manager._note_draft(member, "", relayed)
                await call_method(manager, "send", message, member, request_reply=False, silent=True)

    def _check(self, member: Agent) -> bool:
        if member not in self._is_plain:
            changed = any(is_replaced(member, MessagingAgent, name) for name in _RECEIVING)
            self._is_plain[member] = self._manager_is_plain and not changed
        return self._is_plain[member]


class Rounds:
    def __init__(self, manager: "GroupChatManager", group: "GroupChat") -> None:
        self._manager = manager
        self._group = group
        self._relay = Relay(manager, group)
        self._silent = is_silent(manager)

    async def run(self, message: MessageDict, speaker: Agent) -> None:
        if self._group.send_introductions:
            await self._relay.broadcast({"content": self._group.introductions_msg()}, None)
        note_stop(await self._take_turns(message, speaker))

    async def _take_turns(self, message: MessageDict, speaker: Agent) -> StopReason:
        manager, group = self._manager, self._group
        origin = manager._histories.origin_of(message, speaker)
        last_job = False  # whether `message` reports on code that came with the stop word
        for rounds_left in reversed(range(group.max_round)):
            manager._last_speaker = speaker
            group.append(message, speaker)
            await self._relay.broadcast(message, speaker, origin)
            if last_job and content_text(message["content"]).startswith(code.SUCCEEDED):
                return "terminated"
            finished, runner = self._judge(message, origin, speaker)
            if finished or not rounds_left:
                return "terminated" if finished else "max_round"
            last_job = runner is not None
            try:
                speaker, reply = await self._next_reply(speaker, runner or self._handed_to(origin))
            except NoEligibleSpeaker:
                return "no_speaker"
            if reply is None:
                return noted_stop() or "no_reply"
            await call_method(speaker, "send", self._obeying(reply), manager, request_reply=False, silent=self._silent)
            message = manager._histories.last_with(speaker)
            origin = manager._histories.origin_of(message, speaker)
        return "max_round"

    def _judge(self, message: MessageDict, origin: Origin, speaker: Agent) -> tuple[bool, Agent | None]:
        """Whether this message ends the chat; or, if it would but for its code, who is to run that first."""
        predicate = self._manager._is_termination_msg
        if satisfies(predicate, message):
            return True, None
        if predicate is not is_stop_word or not signs_off(message, origin):
            return False, None
        runner = next(
            (each for each in self._group.agents if each is not speaker and code.can_run(each, message)), None
        )
        return runner is None, runner

    def _handed_to(self, origin: Origin) -> Agent | None:
        if origin.next_speaker is None:
            return None
        chosen = self._group.agent_by_name(origin.next_speaker)
        if chosen is None:
            raise ValueError(f"A tool handed over to {origin.next_speaker}, who is not in {self._group.agent_names}.")
        return chosen

    async def _next_reply(self, last_speaker: Agent, speaker: Agent | None) -> tuple[Agent, Reply]:
        manager, group = self._manager, self._group
        note_stop(None)
        try:
            speaker = speaker or await call_method(group, "select_speaker", last_speaker, manager)
            if speaker is None:
                raise NoEligibleSpeaker
            if not self._silent:
                say(f"\nNext speaker: {speaker.name}\n", "green")
            return speaker, await call_method(speaker, "generate_reply", sender=manager)
        except KeyboardInterrupt:
            if (admin := group.agent_by_name(group.admin_name)) is None:
                raise
        return admin, await call_method(admin, "generate_reply", sender=manager)

    def _obeying(self, reply: MessageDict | str) -> MessageDict | str:
        """A person's reply, which is a dict with the role of user, may be a command to forget."""
        if not (self._group.enable_clear_history and isinstance(reply, dict) and reply.get("role") in ("user", None)):
            return reply
        if "CLEAR HISTORY" not in content_text(reply.get("content")).upper():
            return reply
        return reply | {"content": self._manager.clear_agents_history(reply, self._group)}
