"""`GroupChatManager`: the agent that one talks to in order to talk to a group."""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from convo.agents._conversable import ConversableAgent, HumanInputMode
from convo.agents._mailbox import keep_latest
from convo.agents._protocols import Agent
from convo.agents._replies import Verdict, built_in
from convo.agents._stopping import conclusion
from convo.groupchat._group import GroupChat, SelectionMethod
from convo.groupchat._rounds import Relay, Rounds
from convo.io._transcript import is_silent, say, show_message
from convo.runtime._chat import Group, noted_stop
from convo.runtime._drive import run_async, run_sync
from convo.runtime._errors import MisuseError
from convo.runtime._messages import Message, MessageDict, as_prose, content_text, copy_plain

Saved = list[MessageDict] | str
Remover = str | Callable[[str], str] | None

_NOT_GUARDED = "A manager says nothing of its own, so a guardrail has no reply to replace. Guard its members."


class GroupChatManager(ConversableAgent, Group):
    """The agent that runs a group: it has each speaker chosen, and passes each message on to the other members.

    As a member of another group, it speaks for its own.

    Args:
        groupchat: The group.
        name: How the members and their models know it.
        max_consecutive_auto_reply: As for `ConversableAgent`. The group's `max_round` is what limits a chat.
        human_input_mode: As for `ConversableAgent`.
        system_message: Its description, if it is a member of another group.
        silent: Whether to print no transcript.
        speaker_selection_method: If given, it replaces the group's.
        **kwargs: Any other argument of `ConversableAgent`. `llm_config` is the model that chooses speakers.

    Example:
        ```python
        manager = GroupChatManager(GroupChat([user, coder, critic], messages=[]), llm_config=config)
        result = user.initiate_chat(manager, message="Write and review a parser.")
        ```
    """

    def __init__(
        self,
        groupchat: GroupChat,
        name: str = "chat_manager",
        max_consecutive_auto_reply: int | None = sys.maxsize,
        human_input_mode: HumanInputMode = "NEVER",
        system_message: Any = "Chairs a group of agents.",
        silent: bool | None = False,
        *,
        speaker_selection_method: SelectionMethod | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(groupchat, list | tuple):
            raise TypeError("A manager takes a group, as in GroupChatManager(GroupChat(agents, messages=[])).")
        super().__init__(
            name,
            system_message,
            max_consecutive_auto_reply=max_consecutive_auto_reply,
            human_input_mode=human_input_mode,
            silent=silent or None,  # so that a silent chat is silent throughout
            **kwargs,
        )
        if self.llm_config and (self.llm_config.get("tools") or self.llm_config.get("functions")):
            raise ValueError("A manager only picks speakers. Move the tools or functions to a member's llm_config.")
        if speaker_selection_method is not None:
            groupchat.speaker_selection_method = speaker_selection_method
        self._groupchat = self._listed_group = groupchat
        self._last_speaker: Agent | None = None
        for position, function in enumerate(_RUN_CHAT):
            self._reply_order.insert(position, function)
            # A replacement for `run_chat` is given the group as its config. That is the group itself, not a copy.
            self._reply_order.entries[position].update(config=groupchat, reset_config=_keep_group)
        self._reply_order.follow_patches(GroupChatManager, _RUN_CHAT)

    @property
    def groupchat(self) -> GroupChat:
        """The group that this manager runs."""
        return self._groupchat

    @property
    def last_speaker(self) -> Agent | None:
        """Who wrote the message that is being passed on."""
        return self._last_speaker

    @property
    def _silent(self) -> bool:
        """AutoGen's name for `silent`, which a subclass's own `run_chat` reads."""
        return is_silent(self)

    @_silent.setter
    def _silent(self, silent: bool) -> None:
        self.silent = silent or None

    def chat_messages_for_summary(self, agent: Agent) -> list[MessageDict]:
        return self._groupchat.messages

    def run_chat(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: GroupChat | None = None
    ) -> Verdict:
        """The reply function that runs the group's rounds, until the chat ends.

        Args:
            messages: The conversation, whose last message opens the chat. By default the history with `sender`.
            sender: Who wrote that message.
            config: A group to run instead of this manager's own.

        Returns:
            `(True, None)`; or `(True, text)` with the group's last word, if the sender is an outer group.
        """
        return run_sync(_run_group(self, self._messages_for(messages, sender), sender, config))

    async def a_run_chat(
        self, messages: list[MessageDict] | None = None, sender: Agent | None = None, config: GroupChat | None = None
    ) -> Verdict:
        """The async form of `run_chat`."""
        return await run_async(_run_group(self, self._messages_for(messages, sender), sender, config))

    def resume(
        self, messages: Saved, remove_termination_string: Remover = None, silent: bool | None = False
    ) -> tuple[Any, MessageDict]:
        """Load a saved conversation into the group and its members, all but its last message.

        Args:
            messages: The conversation, as a list or as `messages_to_string` gave it.
            remove_termination_string: Text to take out of the last message, or `f(content)` to rewrite it.
            silent: Whether to print nothing.

        Returns:
            The last speaker and the last message. Go on with
            `speaker.initiate_chat(manager, message=message, clear_history=False)`.
        """
        return run_sync(self.__resume(messages, remove_termination_string, silent))

    async def a_resume(
        self, messages: Saved, remove_termination_string: Remover = None, silent: bool | None = False
    ) -> tuple[Any, MessageDict]:
        """The async form of `resume`."""
        return await run_async(self.__resume(messages, remove_termination_string, silent))

    def messages_to_string(self, messages: list[MessageDict]) -> str:
        """`messages` as JSON, to save for `resume`."""
        return json.dumps(messages)

    def messages_from_string(self, message_string: str) -> list[MessageDict]:
        """The messages in `message_string`, which `messages_to_string` gave."""
        try:
            messages: list[MessageDict] = json.loads(message_string)
        except ValueError as error:
            raise ValueError(f"These messages are not the JSON that messages_to_string gives: {error}.") from None
        return messages

    def clear_agents_history(self, reply: MessageDict, groupchat: GroupChat) -> str:
        """Carry out `clear history [agent] [messages to keep]`, and return the reply's text without that command.

        Args:
            reply: The message that may have the command.
            groupchat: The group whose histories to clear.
        """
        names = "|".join(map(re.escape, sorted(groupchat.agent_names, key=len, reverse=True)))
        command = rf"(?i:clear history)(?:\s+({names})(?!\w))?(?:\s+(\d+)\b)?(?:\s+({names})(?!\w))?\.?"
        text = content_text(reply.get("content"))
        if (found := re.search(command, text)) is None:
            return text
        only = groupchat.agent_by_name(found[1] or found[3] or "")
        keep = int(found[2] or 0) or (1 if reply.get("tool_responses") else 0)  # an answer needs its call
        say(f"Clearing the history of {only.name if only else 'every agent'}, but for {keep} messages.")
        member: Any
        for member in [only] if only else groupchat.agents:
            member.clear_history(nr_messages_to_preserve=keep)
        if only is None:
            keep_latest(groupchat.messages, keep)
        return " ".join(filter(None, (text[: found.start()].strip(), text[found.end() :].strip())))

    def register_input_guardrails(self, guardrails: Iterable[Any]) -> None:
        raise MisuseError(_NOT_GUARDED)

    def register_output_guardrails(self, guardrails: Iterable[Any]) -> None:
        raise MisuseError(_NOT_GUARDED)

    def reset(self) -> None:
        super().reset()
        self._groupchat.reset()

    def _check_takes_tools(self) -> None:
        raise MisuseError("A manager only picks speakers. Give the tools to a member, as its functions.")

    def _members(self) -> list[Agent]:
        return self._groupchat.agents

    def _offered_tools(self) -> list[dict[str, Any]]:
        members = (member for member in self._members() if isinstance(member, ConversableAgent))
        # A group among the members runs no tools for this one.
        offered = (tool for member in members for tool in member._toolbox.offered_schemas())
        return list({tool["function"]["name"]: tool for tool in offered}.values())

    def _prepare_chat(
        self, recipient: Agent, clear_history: bool, prepare_recipient: bool = True, reply_at_receive: bool = True
    ) -> None:
        super()._prepare_chat(recipient, clear_history, prepare_recipient, reply_at_receive)
        if clear_history:
            self._groupchat.reset()
        for member in self._members():
            if member is not recipient and isinstance(member, ConversableAgent):
                member._prepare_chat(self, clear_history, False, reply_at_receive)
                if clear_history:
                    self.clear_history(member)

    def _history_for_outsider(self, initiator: Agent) -> list[MessageDict] | None:
        if initiator in self._members():
            return None
        records = (Message(message, self.name) for message in self._groupchat.messages)
        return [record.view(own=record.fields.get("name") == initiator.name) for record in records]

    async def _brief(self, messages: list[MessageDict]) -> None:
        """Tell the members what was said outside the group."""
        relay = Relay(self, self._groupchat)
        for message in messages:
            await relay.broadcast(message, None)

    async def _speak_for_group(
        self, messages: list[MessageDict], outer: "GroupChatManager", group: GroupChat
    ) -> Verdict:
        spoken = [position for position, message in enumerate(messages) if message.get("name") == self.name]
        *earlier, latest = as_prose(messages[spoken[-1] + 1 :] if spoken else messages) or messages[-1:]
        await self._brief(earlier)
        start = len(group.messages) + 1
        author = outer.groupchat.agent_by_name(latest.get("name", ""))
        await _rounds_of(self, group).run(dict(latest), outer if author is None or author in group.agents else author)
        return True, None if noted_stop() in ("human_exit", "no_human") else conclusion(group.messages[start:]).strip()

    async def __resume(self, saved: Saved, remover: Remover, silent: bool | None) -> tuple[Any, MessageDict]:
        group = self._groupchat
        messages: Any = self.messages_from_string(saved) if isinstance(saved, str) else copy_plain(saved)
        self._valid_resume_messages(messages)
        self._process_resume_termination(remover, messages)
        *earlier, last = messages
        self.clear_history()
        self._prepare_chat(self, True, False, False)
        relay = Relay(self, group)
        for message in earlier:
            speaker: Any = group.agent_by_name(message.get("name", ""))
            if speaker is not None:
                speaker._append_oai_message(message, "assistant", self, is_sending=True)
                self._append_oai_message(message, "user", speaker, is_sending=False)
            await relay.broadcast(message, speaker)
            group.messages.append(message)
        speaker = group.agent_by_name(last.get("name", "")) or self
        if not silent:
            say(f"Resuming after {len(messages)} messages. The last one:\n")
            show_message(last, speaker.name, self.name)
        return speaker, last

    # Programs call and override these two steps of `resume`, so they keep AutoGen's names and arguments.

    def _valid_resume_messages(self, messages: Any) -> None:
        if not (isinstance(messages, list) and messages and all(isinstance(each, dict) for each in messages)):
            raise ValueError("resume needs a list of one or more messages, or its JSON.")
        known = {*self._groupchat.agent_names, self._groupchat.admin_name, self.name, None}
        for message in messages[1:] or messages:  # the first may come from outside the group
            if message.get("role") != "function" and message.get("name") not in known:
                raise ValueError(f"A message is from {message['name']}, who is not in {self._groupchat.agent_names}.")

    def _process_resume_termination(self, remove_termination_string: Remover, messages: list[MessageDict]) -> None:
        remover, last = remove_termination_string, messages[-1]
        if remover and isinstance(last.get("content"), str):
            last["content"] = remover(last["content"]) if callable(remover) else last["content"].replace(remover, "")
        if self._stop_rules.matches(last):
            logging.getLogger("convo").warning("The last message ends the chat. Pass remove_termination_string.")


async def _run_group(chair: ConversableAgent, messages: list[MessageDict], sender: Agent | None, group: Any) -> Verdict:
    """The logic of `run_chat`. Any agent can chair a group, by registering that method with the group as its config."""
    if isinstance(chair, GroupChatManager):
        if group is None or group is chair._listed_group:  # a program may have assigned `_groupchat` since
            group = chair._groupchat
        if isinstance(sender, GroupChatManager) and chair in sender._members():
            return await chair._speak_for_group(messages, sender, group)
    elif group is None:
        raise MisuseError(f"{chair.name} has no group to run. Register run_chat with config=groupchat.")
    await _rounds_of(chair, group).run(messages[-1], sender or chair)
    return True, None


def _keep_group(group: GroupChat) -> None:
    """As a `reset_config`, this stops `reset` from replacing the group in the reply list."""


def _rounds_of(chair: Any, group: GroupChat) -> Rounds:
    clear_histories = getattr(chair, "clear_agents_history", partial(GroupChatManager.clear_agents_history, chair))
    rounds: type[Rounds] = getattr(chair, "_rounds_class", Rounds)
    return rounds(chair, group, partial(setattr, chair, "_last_speaker"), clear_histories)


_RUN_CHAT = built_in(_run_group, GroupChatManager.run_chat, GroupChatManager.a_run_chat)
