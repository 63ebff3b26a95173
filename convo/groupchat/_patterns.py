"""Patterns: groups whose members hand the chat on. They differ only in where it goes when nobody has."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from convo.agents._chat import ChatResult, SummaryMethod, check_summary_method
from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.groupchat import _targets
from convo.groupchat._group import GroupChat
from convo.groupchat._handoffs import first_target, handoffs_of
from convo.groupchat._manager import GroupChatManager
from convo.groupchat._routing import RoutedRounds, Routing
from convo.groupchat._targets import TransitionTarget
from convo.models._config_lists import listed_entries
from convo.models._llm_config import LLMConfig
from convo.runtime._context import ContextVariables, as_context
from convo.runtime._drive import call_method
from convo.runtime._errors import HandoffError, MisuseError
from convo.runtime._messages import MessageDict, copy_plain

Opening = str | list[MessageDict]

_NOT_FOR_A_SELECTOR = ("config_list", "tools", "functions", "response_format", "tool_choice", "parallel_tool_calls")


class Pattern:
    """A group whose members hand the chat on, by their `handoffs` and their tools. Their tools are run for them.

    Args:
        initial_agent: Who answers the opening.
        agents: The members.
        user_agent: The member that stands for the user, and sends the opening.
        group_manager_args: Keywords for the `GroupChatManager`, such as `llm_config` and `is_termination_msg`.
        context_variables: The state that all members share. It is the very object that their tools change.
        group_after_work: Where the chat goes after a reply that hands it nowhere. By default it ends.
        exclude_transit_message: Whether the calls that only hand over are kept from every model.
        summary_method: As for `initiate_chat`.

    Example:
        ```python
        triage.handoffs.add_llm_condition(OnCondition(target=AgentTarget(billing), condition="It is about money."))
        result, context, last = initiate_group_chat(DefaultPattern(triage, [triage, billing]), "I paid twice.")
        ```
    """

    def __init__(
        self,
        initial_agent: Agent,
        agents: Sequence[Agent],
        user_agent: Agent | None = None,
        group_manager_args: Mapping[str, Any] | None = None,
        context_variables: ContextVariables | Mapping[str, Any] | None = None,
        group_after_work: TransitionTarget | None = None,
        exclude_transit_message: bool = True,
        summary_method: SummaryMethod = "last_msg",
    ) -> None:
        self.initial_agent = initial_agent
        self.agents = list(agents)
        self.user_agent = user_agent
        self.group_manager_args = dict(group_manager_args or {})
        self.context_variables = as_context(context_variables)
        self.group_after_work = None if group_after_work is None else _targets.as_target(group_after_work)
        self.exclude_transit_message = exclude_transit_message
        self.summary_method = summary_method
        self._members()

    def manager(self, max_rounds: int = 20) -> GroupChatManager:
        """A manager of this group, to talk to as to any other. Its conversation stays with whoever was handed it.

        A manager holds one conversation, so its runs take turns. For another conversation, make another pattern and
        manager. They may have the same agents, which then keep the history of each manager for as long as they live.

        Args:
            max_rounds: The most messages in one chat, with the opening, the tool calls and their results.

        Raises:
            ValueError: A handoff leads out of the group, or round in a circle.

        Example:
            ```python
            desk = pattern.manager()
            desk.run("I paid twice.").output
            desk.run("Order 17.", clear_history=False).output  # billing answers, not triage
            ```
        """
        return self._manager(max_rounds)

    def _members(self) -> list[Any]:
        """The agents, without the user."""
        members = [agent for agent in self.agents if agent is not self.user_agent]
        everyone = [*members, *([self.user_agent] if self.user_agent else [])]
        if strangers := [each for each in (self.initial_agent, *everyone) if not hasattr(each, "receive")]:
            raise MisuseError(f"A pattern is made of agents, and this one holds {strangers[0]!r}.")
        names = [agent.name for agent in everyone]
        if twins := [name for name, count in Counter(names).items() if count > 1]:
            raise MisuseError(f"Several members are named {twins[0]!r}. Give each its own name, and list it once.")
        if self.initial_agent not in everyone:
            raise HandoffError(f"The initial_agent, {self.initial_agent.name}, must be one of the agents, {names}.")
        return members

    def _routing(self) -> Routing:
        return Routing(
            self.initial_agent,
            self._members(),
            self.user_agent,
            after_work=self._after_work,
            group_after_work=self.group_after_work,
            hides_transit=self.exclude_transit_message,
        )

    def _manager(self, max_rounds: int, *, is_one_chat: bool = False) -> "_PatternManager":
        if not isinstance(max_rounds, int) or max_rounds < 1:
            raise MisuseError(f"max_rounds must be a whole number, 1 or more, not {max_rounds!r}.")
        if "groupchat" in self.group_manager_args:
            raise MisuseError("The pattern makes the group itself. Take 'groupchat' out of group_manager_args.")
        routing = self._routing()
        routing.is_one_chat = is_one_chat
        group = GroupChat([*routing.everyone, routing.executor], max_round=max_rounds)
        manager = _PatternManager(group, **self._manager_args())
        manager._chat_terms = routing
        routing.check(has_selector=manager.client is not None)
        manager.context_variables = self.context_variables
        for member in group.agents:
            _forget_finished_managers(member)
        return manager

    def _manager_args(self) -> dict[str, Any]:
        return self.group_manager_args

    def _after_work(self, speaker: Any, messages: list[MessageDict]) -> TransitionTarget | None:
        return first_target(handoffs_of(speaker).after_works, speaker, messages)

    def _chat(self, messages: Opening, max_rounds: int, silent: bool = False) -> "PatternChat":
        return PatternChat(self._manager(max_rounds, is_one_chat=True), messages, self.summary_method, silent)


class DefaultPattern(Pattern):
    """The pattern in which the chat goes only where handoffs and `group_after_work` send it. See `Pattern`."""


class AutoPattern(Pattern):
    """The pattern in which a model picks the next speaker from the descriptions, when no handoff has.

    Args:
        initial_agent, agents, user_agent, context_variables, exclude_transit_message, summary_method: As for `Pattern`.
        group_manager_args: As for `Pattern`. Its `llm_config` is that model. By default it is the first member's.
        selection_message: What that model is asked, as for `GroupManagerTarget`.
    """

    def __init__(
        self,
        initial_agent: Agent,
        agents: Sequence[Agent],
        user_agent: Agent | None = None,
        group_manager_args: Mapping[str, Any] | None = None,
        context_variables: ContextVariables | Mapping[str, Any] | None = None,
        selection_message: Any = None,
        exclude_transit_message: bool = True,
        summary_method: SummaryMethod = "last_msg",
    ) -> None:
        shared = (initial_agent, agents, user_agent, group_manager_args, context_variables)
        after_work = _targets.GroupManagerTarget(selection_message)
        super().__init__(*shared, after_work, exclude_transit_message, summary_method)

    def _manager_args(self) -> dict[str, Any]:
        if "llm_config" in self.group_manager_args or LLMConfig.get_current_llm_config():
            return self.group_manager_args
        config: Any = next(filter(None, (getattr(agent, "llm_config", None) for agent in self.agents)), None)
        if config is None:
            raise HandoffError('AutoPattern needs a model to pick with. Pass group_manager_args={"llm_config": ...}.')
        entries = [{**config, **entry} for entry in listed_entries(config.get("config_list")) or [{}]]
        plain = [{key: value for key, value in entry.items() if key not in _NOT_FOR_A_SELECTOR} for entry in entries]
        return self.group_manager_args | {"llm_config": {"config_list": plain}}


class ManualPattern(Pattern):
    """The pattern in which a person picks the next speaker, when no handoff has.

    Args:
        initial_agent, agents, user_agent, group_manager_args, context_variables: As for `Pattern`.
        exclude_transit_message, summary_method: Likewise.
    """

    def __init__(
        self,
        initial_agent: Agent,
        agents: Sequence[Agent],
        user_agent: Agent | None = None,
        group_manager_args: Mapping[str, Any] | None = None,
        context_variables: ContextVariables | Mapping[str, Any] | None = None,
        exclude_transit_message: bool = True,
        summary_method: SummaryMethod = "last_msg",
    ) -> None:
        shared = (initial_agent, agents, user_agent, group_manager_args, context_variables)
        super().__init__(*shared, _targets.AskUserTarget(), exclude_transit_message, summary_method)


class RoundRobinPattern(Pattern):
    """The initial agent, the rest in order, the user, and again. It overrules after-work. See `Pattern`."""

    def _after_work(self, speaker: Any, messages: list[MessageDict]) -> TransitionTarget | None:
        everyone = dict.fromkeys([self.initial_agent, *self._members(), *filter(None, [self.user_agent])])
        order = list(everyone)
        return _targets.AgentTarget(order[(order.index(speaker) + 1) % len(order)])


class RandomPattern(Pattern):
    """Any other member speaks next, at random. It overrules after-work. See `Pattern`."""

    def _after_work(self, speaker: Any, messages: list[MessageDict]) -> TransitionTarget | None:
        others = [each for each in (*self._members(), self.user_agent) if each not in (None, speaker)]
        return _targets.RandomAgentTarget(others or [speaker])


class _PatternManager(GroupChatManager):
    _rounds_class = RoutedRounds
    _chat_terms: Routing
    _is_finished = False  # whether it was made for one chat, which is over

    def _valid_resume_messages(self, messages: Any) -> None:
        """A history may have the names of nested chats, and of a user who is no member."""


class PatternChat:
    """One chat of a pattern's group, checked and ready to be awaited."""

    def __init__(
        self, manager: _PatternManager, messages: Opening, summary_method: SummaryMethod, silent: bool
    ) -> None:
        self.manager = manager
        routing = manager._chat_terms
        name = "_User" if "user" in manager.groupchat.agent_names else "user"
        self._user = routing.user or ConversableAgent(name, human_input_mode="NEVER", llm_config=False)
        self._messages = self._named(messages)
        self.opener: Any = manager.groupchat.agent_by_name(self._messages[-1]["name"]) or self._user
        self.start = len(self._messages) - 1  # where the opening is in the history
        self._options = {"summary_method": summary_method, "silent": silent}
        check_summary_method(summary_method, self.opener, manager)

    async def __call__(self) -> ChatResult:
        manager, routing = self.manager, self.manager._chat_terms
        *earlier, last = self._messages
        try:
            if earlier:
                await call_method(manager, "resume", self._messages, silent=True)
            opening = {key: value for key, value in last.items() if key != "name"}
            result: ChatResult = await call_method(
                self.opener, "initiate_chat", manager, message=opening, clear_history=not earlier, **self._options
            )
        finally:
            manager._is_finished = True
        if routing.user is None:
            for message in result.chat_history:
                if message.get("name") == self._user.name:
                    del message["name"]
        return result

    def _named(self, messages: Any) -> list[MessageDict]:
        """A message with no name is the user's; or, if it is a later one from an assistant, the first speaker's."""
        given = [{"content": messages}] if isinstance(messages, str) else copy_plain(messages)
        given = [given] if isinstance(given, dict) else given
        if not (isinstance(given, list) and given and all(isinstance(each, dict) for each in given)):
            raise MisuseError('messages is text, or a list such as [{"role": "user", "content": "Hello"}].')
        for position, message in enumerate(given):
            is_reply = position > 0 and message.get("role") == "assistant"
            message.setdefault("name", (self.manager._chat_terms.first if is_reply else self._user).name)
        return given


def _forget_finished_managers(member: Any) -> None:
    """Agents outlive their chats, and would keep the history of every one."""
    for peer in member._mailbox.peers() if isinstance(member, ConversableAgent) else ():
        if isinstance(peer, _PatternManager) and peer._is_finished:
            member._forget_peer(peer)
