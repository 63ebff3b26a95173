"""One run of a group: each message goes to every member, and then one of them answers."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from convo.agents._code_runner import can_run
from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.agents._stopping import Ending, is_stop_word
from convo.exception_utils import NoEligibleSpeaker
from convo.groupchat._group import GroupChat
from convo.io._transcript import is_silent, show_next_speaker
from convo.runtime._chat import StopReason, note_stop, noted_stop
from convo.runtime._code_report import reports_success
from convo.runtime._drive import call_method, is_replaced
from convo.runtime._errors import HandoffError, StopRun
from convo.runtime._gate import announce_speaker, prompt_edition
from convo.runtime._messages import (
    UNKNOWN_ORIGIN,
    Message,
    MessageDict,
    Origin,
    Reply,
    content_text,
    has_calls,
    is_call_result,
)
from convo.runtime._wording import STOP_WORD

_RELAYED = {from_model: Origin(from_model=from_model, relayed=True) for from_model in (False, True)}


class Relay:
    """Passes messages on to the members. One who has not changed how it receives just gets the shared record."""

    def __init__(self, manager: ConversableAgent, group: GroupChat) -> None:
        self._manager = manager
        self._group = group
        self._is_plain: dict[Agent, bool] = {}
        self._manager_is_plain = not manager._changes_what_it_sends()

    async def broadcast(self, message: MessageDict, speaker: Agent | None, origin: Origin = UNKNOWN_ORIGIN) -> None:
        manager, relayed = self._manager, _RELAYED[origin.from_model]
        record = Message(message, manager.name, relayed)
        is_plain, plain = self._is_plain.get, []
        for member in self._group.agents:
            if member is speaker:
                continue
            if is_plain(member) or self._takes_shared_record(member):
                plain.append(member)
            else:
                manager._mailbox.note_draft(member, "", relayed)
                await call_method(manager, "send", message, member, request_reply=False, silent=True)
        manager._mailbox.relay(manager, plain, record, record.view(own=True), record.view(own=False))

    def _takes_shared_record(self, member: Agent) -> bool:
        if member not in self._is_plain:
            changed = not isinstance(member, ConversableAgent) or member._changes_what_it_receives()
            self._is_plain[member] = self._manager_is_plain and not changed
        return self._is_plain[member]


class Rounds:
    """The loop of one group chat. The two functions are the manager's: it notes each speaker, and clears histories."""

    def __init__(
        self,
        manager: ConversableAgent,
        group: GroupChat,
        note_speaker: Callable[[Agent], None],
        clear_histories: Callable[[MessageDict, GroupChat], str],
    ) -> None:
        self._manager = manager
        self._note_speaker = note_speaker
        self._clear_histories = clear_histories
        self._group = group
        self._relay = Relay(manager, group)
        self._silent = is_silent(manager)
        self._handed_to: Agent | None = None
        self._caller: Agent | None = None  # of the calls that the next message answers
        # The mailbox gives the same message as the public method, which copies every member's history.
        last_message = manager.last_message if manager._overrides("last_message") else manager._mailbox.last_message
        self._last_message: Callable[[Agent], Any] = last_message

    async def run(self, message: MessageDict, speaker: Agent) -> None:
        if self._group.send_introductions:
            await self._relay.broadcast({"content": self._group.introductions_msg()}, None)
        try:
            note_stop(await self._take_turns(message, speaker))
        except StopRun as stop:
            if stop._last_word and stop._last_word[0] in self._group.agents:
                (speaker, message), stop._last_word = stop._last_word, None
                self._group.append(message, speaker)
                await self._relay.broadcast(message, speaker)
            raise

    async def _take_turns(self, message: MessageDict, speaker: Agent) -> StopReason:
        manager, group = self._manager, self._group
        origin = replace(manager._mailbox.origin_of(message, speaker), ends_chat=None)
        ending = Ending.NOT_YET
        for rounds_left in reversed(range(group.max_round)):
            self._note_speaker(speaker)
            group.append(message, speaker)
            await self._relay.broadcast(message, speaker, origin)
            if ending is Ending.IF_ITS_CODE_SUCCEEDS and reports_success(content_text(message["content"])):
                return self._finished(message)
            if origin.ends_chat:
                return origin.ends_chat
            ending = self._ending(message, origin, speaker)
            if ending is Ending.NOW:
                return self._finished(message)
            if not rounds_left:
                break
            note_stop(None)
            try:
                if ending is Ending.IF_ITS_CODE_SUCCEEDS:
                    speaker, reply = await self._next_reply(speaker, self._runner_of(message, speaker))
                else:
                    speaker, reply = await self._next_turn(message, origin, speaker)
            except NoEligibleSpeaker:
                return "no_speaker"
            if reply is None:
                return noted_stop() or "no_reply"
            await call_method(
                speaker, "send", self._apply_clear_history(reply), manager, request_reply=False, silent=self._silent
            )
            message = self._last_message(speaker)
            origin = manager._mailbox.origin_of(message, speaker)
        return "max_round"

    def _ending(self, message: MessageDict, origin: Origin, speaker: Agent) -> Ending:
        return self._manager._stop_rules.ending(message, origin, lambda: self._runner_of(message, speaker))

    async def _next_turn(self, message: MessageDict, origin: Origin, speaker: Agent) -> tuple[Agent, Reply]:
        """Who answers `message`, and what they say."""
        caller, self._caller = self._caller, speaker if has_calls(message) else None
        chosen = None
        if origin.target is not None:
            chosen = self._handed_to = self._member_at(origin.target, caller or speaker)
        elif caller is self._handed_to is not None and is_call_result(message) and self._goes_by_order():
            chosen = caller  # or a specialist's result would go to whoever is next in the list
        return await self._next_reply(speaker, chosen)

    def _goes_by_order(self) -> bool:
        """Whether nothing but the members' order would choose the next speaker. Earlier editions left it to that."""
        group, method = self._group, str(self._group.speaker_selection_method).lower()
        has_selector = self._manager.client is not None or group.select_speaker_auto_llm_config
        is_by_order = method == "round_robin" or (method == "auto" and not has_selector)
        return is_by_order and not is_replaced(group, GroupChat, "select_speaker") and prompt_edition() >= 4

    def _runner_of(self, message: MessageDict, speaker: Agent) -> Agent | None:
        return next((each for each in self._group.agents if each is not speaker and can_run(each, message)), None)

    def _finished(self, last: MessageDict) -> StopReason:
        """AutoGen ends a group only on the bare stop word, so its programs may count on every member having a turn."""
        if self._manager._stop_rules.is_default and not is_stop_word(last):
            spoken = {message.get("name") for message in self._group.messages}
            if unheard := [name for name in self._group.agent_names if name not in spoken]:
                warnings.warn(
                    f"A reply that ended with {STOP_WORD} ended the group before {', '.join(unheard)} had spoken. "
                    "To end it by another rule, give the manager an is_termination_msg.",
                    stacklevel=1,
                )
        return "terminated"

    def _member_at(self, target: Any, current: Agent) -> Agent | None:
        """None for a target that only a pattern group can follow."""
        from convo.groupchat._targets import AgentNameTarget, StayTarget

        if not isinstance(target, AgentNameTarget):
            return current if isinstance(target, StayTarget) else None
        if (member := self._group.agent_by_name(name := target.agent_name)) is None:
            raise HandoffError(f"{current.name} handed over to {name}, who is not in {self._group.agent_names}.")
        return member

    async def _next_reply(self, last_speaker: Agent, speaker: Agent | None) -> tuple[Agent, Reply]:
        """With no `speaker`, the group chooses one."""
        manager, group = self._manager, self._group
        try:
            speaker = speaker or await call_method(group, "select_speaker", last_speaker, manager)
            if speaker is None:
                raise NoEligibleSpeaker
            if not self._silent:
                show_next_speaker(speaker.name)
            announce_speaker(manager, speaker)
            return speaker, await self._reply_of(speaker)
        except KeyboardInterrupt:
            if (admin := group.agent_by_name(group.admin_name)) is None:
                raise
        return admin, await self._reply_of(admin)

    async def _reply_of(self, speaker: Agent) -> Reply:
        reply: Reply = await call_method(speaker, "generate_reply", sender=self._manager)
        return reply

    def _apply_clear_history(self, reply: MessageDict | str) -> MessageDict | str:
        """A person's reply, which is a dict with the role of user, may be a command to forget."""
        if not (self._group.enable_clear_history and isinstance(reply, dict) and reply.get("role") in ("user", None)):
            return reply
        if "CLEAR HISTORY" not in content_text(reply.get("content")).upper():
            return reply
        return reply | {"content": self._clear_histories(reply, self._group)}
