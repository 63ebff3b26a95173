"""`GroupChat`: who is in a group, what has been said, and the rules for taking turns."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal

from convo.agents._autogen_members import warn_of_unused_overrides
from convo.agents._conversable import ConversableAgent
from convo.agents._model import client_for
from convo.agents._protocols import Agent
from convo.exception_utils import AgentNameConflict, NoEligibleSpeaker, UndefinedNextAgent
from convo.groupchat import _selection
from convo.groupchat._drawing import Drawing
from convo.groupchat._transitions import Transitions, check_graph_validity, check_shape, invert_disallowed_to_allowed
from convo.runtime._drive import await_if_needed, is_replaced, is_sync, run_async, run_blocking, run_sync
from convo.runtime._gate import recorded
from convo.runtime._messages import MessageDict, content_text

SelectionMethod = Literal["auto", "manual", "random", "round_robin"] | Callable[..., Any]

_METHODS = ("auto", "manual", "random", "round_robin")
_TEMPLATES = (
    "select_speaker_message_template",
    "select_speaker_auto_multiple_template",
    "select_speaker_auto_none_template",
    "role_for_select_speaker_messages",
)


@dataclass
class GroupChat:
    """The members of a group, their conversation, and how they take turns. A `GroupChatManager` runs it.

    A model that chooses the speaker may put prose, JSON, Markdown escapes or Chinese text around the name. No model is
    asked if only one member is eligible.

    A tool that returns a member hands over to it. If only the members' order would otherwise choose the speaker, that
    member also gets the results of its own tool calls.

    If a reply ends with TERMINATE and holds code that a member can run, the code runs first. Success ends the chat, and
    after a failure it goes on.

    Args:
        agents: The members.
        messages: What has been said. Each new message is appended to this list.
        max_round: The most messages in one chat, the opening one included.
        admin_name: The member who takes over on Ctrl-C.
        func_call_filter: Whether a tool call is followed only by a member who can run it, whatever the transitions say.
            If one message calls the tools of several members, each runs its own, and one of them sends all the results.
        speaker_selection_method: "auto", for a model to choose; "round_robin"; "random"; "manual", for a person to
            choose; or `f(last_speaker, groupchat)`, giving an agent, one of those names, or None to end the chat.
        max_retries_for_selecting_speaker: How often the model is asked again when it names nobody, or several. After
            that, the next eligible member speaks.
        allow_repeat_speaker: Whether a member may speak twice in a row, or a list of those who may. By default all may.
        allowed_or_disallowed_speaker_transitions: For each member, who may or may not speak next.
        speaker_transitions_type: Which of the two that lists: "allowed" or "disallowed".
        enable_clear_history: Whether a person's reply may hold the command "clear history", which may be followed by a
            member's name and by the number of messages to keep.
        send_introductions: Whether the members are first told each other's names and descriptions.
        select_speaker_message_template: The choosing model's system message, with `{roles}` and `{agentlist}`.
        select_speaker_prompt_template: What it is asked after the conversation, with `{agentlist}`. None asks nothing.
        select_speaker_auto_multiple_template: What it is told when it has named several members.
        select_speaker_auto_none_template: What it is told when it has named nobody.
        select_speaker_transform_messages: A `TransformMessages` for the conversation that it is shown.
        select_speaker_auto_verbose: Whether its answers are printed.
        select_speaker_auto_model_client_cls: The custom client class, or classes, that the next config names.
        select_speaker_auto_llm_config: The choosing model. By default the manager's.
        role_for_select_speaker_messages: The role of the messages that ask it.

    Example:
        ```python
        group = GroupChat([user, coder, critic], messages=[], max_round=12)
        user.initiate_chat(GroupChatManager(group, llm_config=config), message="Write and review a parser.")
        ```
    """

    agents: list[Agent]
    messages: list[MessageDict] = field(default_factory=list)
    max_round: int = 10
    admin_name: str = "Admin"
    func_call_filter: bool = True
    speaker_selection_method: SelectionMethod = "auto"
    max_retries_for_selecting_speaker: int = 2
    allow_repeat_speaker: bool | list[Agent] | None = None
    allowed_or_disallowed_speaker_transitions: Transitions | None = None
    speaker_transitions_type: Literal["allowed", "disallowed", None] = None
    enable_clear_history: bool = False
    send_introductions: bool = False
    select_speaker_message_template: str = _selection.SELECTOR
    select_speaker_prompt_template: str | None = _selection.ASK
    select_speaker_auto_multiple_template: str = _selection.ASK_AFTER_SEVERAL
    select_speaker_auto_none_template: str = _selection.ASK_AFTER_NONE
    select_speaker_transform_messages: Any = None
    select_speaker_auto_verbose: bool = False
    select_speaker_auto_model_client_cls: Any = None
    select_speaker_auto_llm_config: dict[str, Any] | Literal[False] | None = field(default=None, repr=False)
    role_for_select_speaker_messages: str = "system"

    DEFAULT_INTRO_MSG: ClassVar[str] = _selection.INTRODUCTION

    def __post_init__(self) -> None:
        warn_of_unused_overrides(type(self))
        self._check_options()
        self._client: Any = None
        self._graph = self._checked_graph()
        if self._graph is None and self.allow_repeat_speaker is None:
            self.allow_repeat_speaker = True
        self.select_speaker_prompt_template = self.select_speaker_prompt_template or None

    @property
    def agent_names(self) -> list[str]:
        """The members' names, in order."""
        return [agent.name for agent in self.agents]

    @property
    def allowed_speaker_transitions_dict(self) -> Transitions:
        """For each member, those who may speak next. Assign it to change the rule."""
        return self._graph if self._graph is not None else {agent: self._successors(agent) for agent in self.agents}

    @allowed_speaker_transitions_dict.setter
    def allowed_speaker_transitions_dict(self, graph: Transitions) -> None:
        self._graph = graph

    def reset(self) -> None:
        """Forget the conversation. The members keep their own histories."""
        self.messages.clear()

    def append(self, message: MessageDict, speaker: Agent) -> None:
        """Add `message` to the conversation, under the name of `speaker`."""
        if message.get("role") != "function":  # whose name is the function's
            message["name"] = speaker.name
        if not isinstance(message.get("content"), list):
            message["content"] = content_text(message.get("content"))
        self.messages.append(message)

    def agent_by_name(self, name: str, recursive: bool = False, raise_on_name_conflict: bool = False) -> Agent | None:
        """The member with a name, or None if there is none.

        Args:
            name: The name.
            recursive: Whether to look in the groups among the members too.
            raise_on_name_conflict: Whether to raise `AgentNameConflict` if several have it, rather than give the first.
        """
        found = [agent for agent in (self.nested_agents() if recursive else self.agents) if agent.name == name]
        if raise_on_name_conflict and len(found) > 1:
            raise AgentNameConflict(f"{len(found)} agents are named {name!r}. Give each its own name.")
        return found[0] if found else None

    def nested_agents(self) -> list[Agent]:
        """The members, and the members of any groups among them."""
        groups = (group for agent in self.agents if isinstance(group := getattr(agent, "groupchat", None), GroupChat))
        return [*self.agents, *(agent for group in groups for agent in group.nested_agents())]

    def next_agent(self, agent: Agent, agents: list[Agent] | None = None) -> Agent:
        """The first of `agents` after `agent`, in the group's order."""
        start = self.agents.index(agent) + 1 if agent in self.agents else 0
        if agents is None or agents is self.agents:
            return self.agents[start % len(self.agents)]
        if not (eligible := set(agents)) or not eligible <= set(self.agents):
            raise UndefinedNextAgent
        return next(each for each in self.agents[start:] + self.agents[:start] if each in eligible)

    def select_speaker(self, last_speaker: Agent, selector: ConversableAgent) -> Agent:
        """Choose who speaks next. Override it for a rule of your own.

        Args:
            last_speaker: Who has just spoken.
            selector: The manager, whose model or person is asked if need be.

        Raises:
            NoEligibleSpeaker: Nobody may speak, which ends the chat.
        """
        return run_sync(self.__select(last_speaker, selector))

    async def a_select_speaker(self, last_speaker: Agent, selector: ConversableAgent) -> Agent:
        """The async form of `select_speaker`."""
        return await run_async(self.__select(last_speaker, selector))

    def manual_select_speaker(self, agents: list[Agent] | None = None) -> Agent | None:
        """Have a person choose among `agents`, or else among all members. None if they choose nobody."""
        return run_sync(_selection.ask_person(ConversableAgent("chair", llm_config=False), agents or self.agents))

    def random_select_speaker(self, agents: list[Agent] | None = None) -> Agent:
        """One of `agents`, or else of all members, at random."""
        return random.choice(agents or self.agents)

    def select_speaker_msg(self, agents: list[Agent] | None = None) -> str:
        """The system message for a model that chooses among `agents`, or else among all members."""
        agents = agents or self.agents
        return self.select_speaker_message_template.format(
            roles=self._participant_roles(agents), agentlist=[a.name for a in agents]
        )

    def select_speaker_prompt(self, agents: list[Agent] | None = None) -> str | None:
        """What a model that chooses among `agents` is asked after the conversation, if anything."""
        template = self.select_speaker_prompt_template
        return template.format(agentlist=[agent.name for agent in agents or self.agents]) if template else None

    def introductions_msg(self, agents: list[Agent] | None = None) -> str:
        """The message that introduces `agents`, or else all members, by name and description."""
        return f"{self.DEFAULT_INTRO_MSG}\n\n{self._participant_roles(agents or self.agents)}"

    def draw(self) -> Drawing:
        """Who may speak after whom. A notebook shows the result, and its `save` writes an SVG file.

        The drawing follows the transitions, `allow_repeat_speaker` and round-robin order. It needs no other package,
        and SVG is its only format.
        """
        graph = self.allowed_speaker_transitions_dict
        allowed = {agent: self._successors(agent) for agent in self.agents if agent in graph}
        if str(self.speaker_selection_method).lower() == "round_robin":
            allowed = {agent: [self.next_agent(agent, others)] for agent, others in allowed.items() if others}
        return Drawing(allowed, self.agents)

    async def a_auto_select_speaker(
        self,
        last_speaker: Agent,
        selector: ConversableAgent,
        messages: list[MessageDict] | None,
        agents: list[Agent] | None,
    ) -> Agent:
        """Have a model choose the next speaker. If it cannot, the next in order speaks.

        Args:
            last_speaker: Who has just spoken.
            selector: The agent whose model is asked, unless the group has one of its own.
            messages: The conversation to show it.
            agents: Whom it may choose. None means every member.
        """
        return await run_async(self._ask_model(last_speaker, selector, messages, agents))

    # Subclasses with a selection of their own use the next five methods, so those keep AutoGen's names.

    def _prepare_and_select_agents(
        self, last_speaker: Agent
    ) -> tuple[Agent | None, list[Agent], list[MessageDict] | None]:
        """The next speaker, if no model is needed; those who are eligible; and otherwise what a model is shown."""
        chosen, eligible = run_sync(self._choose_without_model(last_speaker, None))
        return chosen, eligible, None if chosen else self.messages.copy()

    def _auto_select_speaker(
        self,
        last_speaker: Agent,
        selector: ConversableAgent,
        messages: list[MessageDict] | None,
        agents: list[Agent] | None,
    ) -> Agent:
        return run_sync(self._ask_model(last_speaker, selector, messages, agents))

    def _finalize_speaker(self, last_speaker: Agent, final: bool, name: Any, agents: list[Agent] | None) -> Agent:
        """The one agent that a model's answer names. Failing that, the next in order."""
        found = _selection.named_in(self, name, agents or self.agents) if final else {}
        chosen = self.agent_by_name(next(iter(found))) if len(found) == 1 else None
        return chosen or self.next_agent(last_speaker, agents)

    def _participant_roles(self, agents: list[Agent] | None = None) -> str:
        members = self.agents if agents is None else agents
        return "\n".join(f"{agent.name}: {content_text(agent.description)}".strip() for agent in members)

    def _mentioned_agents(self, message_content: Any, agents: list[Agent] | None = None) -> dict[str, int]:
        return dict(_selection.mentions(message_content, [agent.name for agent in agents or self.agents]))

    def _successors(self, speaker: Agent) -> list[Agent]:
        if self._graph is not None and speaker in self.agents:
            if speaker not in self._graph:
                raise NoEligibleSpeaker(f"No transition leads on from {speaker.name}.")
            if not self._graph[speaker] and str(self.speaker_transitions_type).lower() == "allowed":
                return self.agents  # as in AutoGen, an empty list sets no limit
            allowed = set(self._graph[speaker])
            return [agent for agent in self.agents if agent in allowed]
        repeat = self.allow_repeat_speaker
        if speaker in repeat if isinstance(repeat, list) else repeat is not False:
            return self.agents
        return [agent for agent in self.agents if agent is not speaker]

    async def __select(self, last_speaker: Agent, selector: ConversableAgent) -> Agent:
        messages: list[MessageDict] | None = self.messages
        if is_replaced(self, GroupChat, "_prepare_and_select_agents"):
            chosen, eligible, messages = await run_blocking(partial(self._prepare_and_select_agents, last_speaker))
        else:
            chosen, eligible = await self._choose_without_model(last_speaker, selector)
        if chosen is not None:
            return chosen
        if not is_sync() and is_replaced(self, GroupChat, "a_auto_select_speaker"):
            return await self.a_auto_select_speaker(last_speaker, selector, messages, eligible)
        if is_replaced(self, GroupChat, "_auto_select_speaker"):
            return await run_blocking(partial(self._auto_select_speaker, last_speaker, selector, messages, eligible))
        return await self._ask_model(last_speaker, selector, messages, eligible)

    async def _choose_without_model(self, last_speaker: Agent, selector: Any) -> tuple[Agent | None, list[Agent]]:
        """The next speaker, or None if a model is to choose; and those who are eligible."""
        method: Any = self.speaker_selection_method
        if callable(method):
            method = await await_if_needed(method(last_speaker, self))
            if not isinstance(method, str):
                return self._chosen_by_program(method), self.agents
        if not isinstance(method, str) or method.lower() not in _METHODS:
            raise ValueError(f"speaker_selection_method is a function or one of {', '.join(_METHODS)}; not {method!r}.")
        eligible = self._eligible(last_speaker)
        if len(eligible) == 1:
            return eligible[0], eligible
        match method.lower():
            case "round_robin":
                return self.next_agent(last_speaker, eligible), eligible
            case "random":
                # The draw is made in a replay too, so that a seeded generator stays in step.
                drawn = self.agents.index(self.random_select_speaker(eligible))
                return self.agents[await recorded("random speaker", drawn)], eligible
            case "manual" if selector is None or is_replaced(self, GroupChat, "manual_select_speaker"):
                return await run_blocking(partial(self.manual_select_speaker, eligible)), eligible
            case "manual":
                return await _selection.ask_person(selector, eligible), eligible
        return None, eligible

    def _eligible(self, last_speaker: Agent) -> list[Agent]:
        if len(self.agents) < 2:
            raise ValueError(f"A group needs at least 2 agents to choose from, and this has {len(self.agents)}.")
        last = self.messages[-1] if self.func_call_filter and self.messages else {}
        eligible = _selection.tool_runners(last, self.agents, last_speaker) or self._successors(last_speaker)
        if not eligible:
            raise NoEligibleSpeaker(f"Nobody may speak after {last_speaker.name}.")
        return eligible

    def _chosen_by_program(self, choice: Any) -> Agent:
        if choice is None:
            raise NoEligibleSpeaker("The selection function returned None.")
        if choice not in self.agents:
            shown = getattr(choice, "name", choice)
            raise ValueError(f"The selection function returned {shown!r}, which is not one of {self.agent_names}.")
        agent: Agent = choice
        return agent

    async def _ask_model(
        self, last_speaker: Agent, selector: Any, messages: list[MessageDict] | None, agents: list[Agent] | None
    ) -> Agent:
        agents, history = agents or self.agents, self.messages if messages is None else messages
        client = self._selector_client() or getattr(selector, "client", None)
        chosen = None if client is None else await _selection.ask_model(self, selector, client, history, agents)
        return chosen or self.next_agent(last_speaker, agents)

    def _selector_client(self) -> Any:
        if self._client is None and self.select_speaker_auto_llm_config:
            self._client = client_for(self.select_speaker_auto_llm_config)
            classes = self.select_speaker_auto_model_client_cls or []
            for each in classes if isinstance(classes, list) else [classes]:
                self._client.register_model_client(each)
        return self._client

    def _check_options(self) -> None:
        if strangers := [agent for agent in self.agents if not hasattr(agent, "receive")]:
            raise ValueError(f"agents must be a list of agents, and it holds {strangers[0]!r}.")
        if not isinstance(self.allow_repeat_speaker, bool | list | None):
            raise ValueError("allow_repeat_speaker must be True, False, or a list of the agents who may.")
        for option in _TEMPLATES:
            if not getattr(self, option):
                raise ValueError(f"{option} cannot be empty or None.")
        retries = self.max_retries_for_selecting_speaker
        if not isinstance(retries, int) or retries < 0:
            raise ValueError(f"max_retries_for_selecting_speaker must be a whole number, 0 or more, not {retries!r}.")
        if not isinstance(self.select_speaker_auto_verbose, bool):
            raise ValueError("select_speaker_auto_verbose must be True or False.")
        transforms = self.select_speaker_transform_messages
        if transforms is not None and not hasattr(transforms, "_transform_messages"):
            raise ValueError("select_speaker_transform_messages must be a TransformMessages, or None.")

    def _checked_graph(self) -> Transitions | None:
        graph, kind = self.allowed_or_disallowed_speaker_transitions, (self.speaker_transitions_type or "").lower()
        if kind not in ("allowed", "disallowed") and (kind or graph is not None):
            raise ValueError("speaker_transitions_type must be 'allowed' or 'disallowed', to say what the graph lists.")
        if graph is None:
            return None
        if self.allow_repeat_speaker is not None:
            raise ValueError("Give allow_repeat_speaker or a graph of transitions, not both: the graph covers repeats.")
        check_shape(graph, self.agents)
        allowed = graph if kind == "allowed" else invert_disallowed_to_allowed(graph, self.agents)
        check_graph_validity(allowed, self.agents)
        return allowed
