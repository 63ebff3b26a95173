"""Who speaks next in a pattern group. The first rule that applies decides.

1. After tool calls: the executor. After the opening: the first speaker.
2. The target that a tool, a context condition or a guardrail has given.
3. After a tool's result: its caller. After a nested chat: the agent that chose it.
4. The speaker's after-work. After the user, if it has none: the last agent that spoke.
5. The group's after-work. With none, the chat ends.
"""

import random
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from convo.agents._chat_lists import nested_reply
from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.agents._stopping import Ending
from convo.agents._terms import Terms
from convo.groupchat import _selection, _targets
from convo.groupchat._handoffs import OnCondition, always_holds, first_target, handoffs_of, is_available
from convo.groupchat._rounds import Rounds
from convo.groupchat._targets import TransitionTarget
from convo.io._transcript import is_silent
from convo.models._wire import wire_name
from convo.runtime._chat import StopReason, note_stop
from convo.runtime._context import ContextVariables, context_of, fill_template, sharing
from convo.runtime._drive import await_if_needed, call_method, run_blocking
from convo.runtime._effects import ToolOutcome
from convo.runtime._errors import HandoffError
from convo.runtime._gate import recorded
from convo.runtime._messages import MessageDict, Origin, Reply, content_text, has_calls, is_call_result
from convo.runtime._wording import HANDOFF_TOOL_PREFIX, HIDDEN_EXECUTOR
from convo.tools._tool import Tool

_MOST_FUNCTIONS_IN_A_ROW = 100
_NEEDS_A_USER = "hands over to the user, so the pattern needs a user_agent."
_FOLLOWED = tuple(kind for kind in TransitionTarget.__subclasses__() if kind.__module__ == _targets.__name__)
_NO_PARAMETERS = {"type": "object", "properties": {}, "required": []}

AfterWork = Callable[[Any, list[MessageDict]], TransitionTarget | None]


class _Executor(ConversableAgent):
    """The hidden member that answers all tool calls, in order: one may count on what another did to the context."""

    def __init__(self, routing: Terms) -> None:
        options: dict[str, Any] = {"max_consecutive_auto_reply": sys.maxsize, "parallel_tools": False}
        super().__init__(HIDDEN_EXECUTOR, "Runs the tools.", human_input_mode="NEVER", llm_config=False, **options)
        self._chat_terms = routing

    async def _run_calls(self, tool_calls: list[MessageDict], sender: Agent | None) -> list[ToolOutcome]:
        """As in AG2's groups, a tool that returns None says nothing."""
        outcomes = await super()._run_calls(tool_calls, sender)
        return [each | {"output": ""} if each["output"] == "null" else each for each in outcomes]


class Routing(Terms):
    """The rules of one pattern group, and what they add to its members' replies.

    Args:
        first: Who answers the opening of a new conversation.
        agents: The members, but for the user and the executor.
        user: The member that stands for the user, if any.
        after_work: Gives a speaker's own after-work.
        group_after_work: Where the chat goes if that gives none.
        hides_transit: Whether the calls that only hand over are kept from every model.
    """

    def __init__(
        self,
        first: Any,
        agents: Sequence[Any],
        user: Any,
        *,
        after_work: AfterWork,
        group_after_work: TransitionTarget | None,
        hides_transit: bool,
    ) -> None:
        super().__init__()
        self.first, self.agents, self.user = first, agents, user
        self.everyone = [*agents, *([user] if user else [])]
        self.after_work, self.group_after_work = after_work, group_after_work
        self.executor = _Executor(self)
        # True under AG2's functions, where `first` always begins, and there is no caller to hand back to.
        self.is_one_chat = False
        self.stand_ins: dict[Any, Agent] = {}
        self._hides_transit = hides_transit
        self._by_name: dict[str, Any] = {}
        self._offered: dict[Any, list[Tool]] = {}
        self._diverted: list[tuple[Any, str]] = []  # since anyone last replied

    def extra_tools(self, agent: Any) -> Sequence[Tool]:
        return self._offered.get(agent, ())

    def diversion(self, agent: Any, messages: list[MessageDict]) -> TransitionTarget | None:
        rules = handoffs_of(agent)
        if (target := first_target(rules.context_conditions, agent, messages)) is None:
            self.note_progress()
            available = (each for each in enumerate(rules.llm_conditions) if is_available(each[1], agent, messages))
            self._offered[agent] = [_handoff_tool(at, rule, agent, messages) for at, rule in available]
            return None
        if (state := (agent, repr(context_of(agent)))) in self._diverted:
            raise _circle([each for each, _ in self._diverted[self._diverted.index(state) :]])
        self._diverted.append(state)
        return target

    def without_handoffs(self, messages: list[MessageDict]) -> list[MessageDict]:
        return [each for each in self.visible(messages) if not _targets.is_handing_over(each.get("content"))]

    def note_progress(self) -> None:
        self._diverted.clear()

    def visible(self, messages: list[MessageDict], reader: Any = None) -> list[MessageDict]:
        """The conversation as models are shown it."""
        rules = (each for agent in self.everyone for each in enumerate(handoffs_of(agent).llm_conditions))
        names = {_tool_name(position, rule) for position, rule in rules} if self._hides_transit else set()
        return _without_calls(messages, names, getattr(reader, "name", None)) if names else messages

    def check(self, *, has_selector: bool) -> None:
        """Raise whatever can be known to be wrong before the chat begins."""
        for agent in self.everyone:
            rules = handoffs_of(agent)
            if rules.llm_conditions:
                if not getattr(agent, "client", None):
                    raise HandoffError(f"{agent.name} has an OnCondition, but no llm_config that can be offered it.")
                agent._check_takes_tools()
            for target in self.targets_of(agent):
                self.check_target(target, agent.name, has_selector)
            self._check_for_a_circle(agent)
        if self.group_after_work:
            self.check_target(self.group_after_work, "group_after_work", has_selector)

    @staticmethod
    def targets_of(agent: Any) -> list[TransitionTarget]:
        guardrails = [*getattr(agent, "_input_guardrails", ()), *getattr(agent, "_output_guardrails", ())]
        return [*handoffs_of(agent)._targets(), *(each.target for each in guardrails if each.target)]

    def member_named(self, name: str, giver: str) -> Any:
        member = self._by_name.get(name)
        if member is None or member.name != name:  # a program may have renamed an agent
            self._by_name = {each.name: each for each in reversed(self.everyone)}
        if (member := self._by_name.get(name)) is None:
            names = [each.name for each in self.everyone]
            raise HandoffError(f"{giver} hands over to {name}, who is not in {names}. Add it to the pattern's agents.")
        return member

    def check_target(self, target: TransitionTarget, giver: str, has_selector: bool) -> None:
        match target:
            case _targets.AgentNameTarget():
                self.member_named(target.agent_name, giver)
            case _targets.RandomAgentTarget():
                for name in target.agent_names:
                    self.member_named(name, giver)
            case _targets.RevertToUserTarget() if self.user is None and self.is_one_chat:
                warnings.warn(f"{giver} {_NEEDS_A_USER}", stacklevel=1)  # AG2 runs such a group until it gets there
            case _targets.GroupChatTarget():
                target.group_chat_config.pattern._routing().check(has_selector=True)
            case _ if not isinstance(target, _FOLLOWED):
                raise HandoffError(f"convo cannot follow {giver}'s {target!r}. Choose the target in a FunctionTarget.")
            case _targets.GroupManagerTarget() if not has_selector:
                raise HandoffError(
                    f'{giver} leaves the choice to a model. Pass group_manager_args={{"llm_config": ...}}.'
                )

    def _check_for_a_circle(self, agent: Any) -> None:
        path: list[Any] = []
        while agent not in path:
            path.append(agent)
            first = next(iter(handoffs_of(agent).context_conditions), None)
            if first is None or not always_holds(first):
                return
            if isinstance(first.target, _targets.AgentNameTarget):
                agent = self.member_named(first.target.agent_name, agent.name)
            elif not isinstance(first.target, _targets.StayTarget):
                return
        raise _circle(path[path.index(agent) :])


class RoutedRounds(Rounds):
    """The rounds of a group whose manager has a `Routing`."""

    async def _take_turns(self, message: MessageDict, speaker: Agent) -> StopReason:
        self._routing: Routing = self._manager._chat_terms  # type: ignore[attr-defined]
        self._routing.note_progress()
        holder = None if self._routing.is_one_chat else self._holder()
        self._resumes: Agent | None = holder or self._routing.first  # who answers, unless rule 1 or 2 applies
        with sharing(context_of(self._manager), set(self._group.agents)):
            return await super()._take_turns(message, speaker)

    def _ending(self, message: MessageDict, origin: Origin, speaker: Agent) -> Ending:
        """A reply that merely ends with the stop word goes on to after-work."""
        return Ending.NOW if self._manager._stop_rules.matches(message) else Ending.NOT_YET

    async def _next_turn(self, message: MessageDict, origin: Origin, speaker: Agent) -> tuple[Agent, Reply]:
        routing, resumes, self._resumes = self._routing, self._resumes, None
        caller, self._caller = self._caller, speaker if has_calls(message) else None
        if has_calls(message):
            return await self._next_reply(speaker, routing.executor)
        if origin.target is not None:
            return await self._follow(origin.target, caller or speaker)
        if chosen := resumes or (caller if is_call_result(message) else None):
            return await self._next_reply(speaker, chosen)
        target = routing.after_work(speaker, self._history(speaker))
        if target is None and speaker is routing.user and (holder := self._holder()):
            return await self._next_reply(speaker, holder)
        return await self._follow(target or routing.group_after_work or _targets.TerminateTarget(), speaker)

    async def _reply_of(self, speaker: Agent) -> Reply:
        if speaker is self._routing.executor:
            return await super()._reply_of(speaker)
        reply: Reply = await call_method(speaker, "generate_reply", self._history(speaker), self._manager)
        return reply

    def _history(self, agent: Any) -> list[MessageDict]:
        history = agent._mailbox.history(self._manager) if hasattr(agent, "_mailbox") else self._group.messages
        return self._routing.visible(history, agent)

    def _holder(self) -> Agent | None:
        """The last agent that spoke, the user aside. The conversation stays with it, also from one chat to the next."""
        agents = {agent.name: agent for agent in self._routing.agents}
        names = (message.get("name") for message in reversed(self._group.messages))
        return next((agents[name] for name in names if name in agents), None)

    async def _follow(self, target: TransitionTarget, giver: Any) -> tuple[Agent, Reply]:
        if isinstance(target, _targets.ConditionTarget):
            target = handoffs_of(giver).llm_conditions[target.position].target
        target, notes = await self._after_functions(target, giver)
        to_caller = isinstance(target, _targets.RevertToUserTarget) and not self._routing.user
        if isinstance(target, _targets.TerminateTarget) or (to_caller and not self._routing.is_one_chat):
            note_stop("terminated")
            return giver, None
        if isinstance(target, _targets.NestedChatTarget | _targets.GroupChatTarget):
            await self._tell(notes, giver)
            return await self._nested_turn(target, giver)
        speaker = await self._speaker_at(target, giver)
        await self._tell(notes, speaker)
        return await self._next_reply(giver, speaker)

    async def _speaker_at(self, target: TransitionTarget, giver: Any) -> Any:
        routing = self._routing
        match target:
            case _targets.AgentNameTarget():
                return routing.member_named(target.agent_name, giver.name)
            case _targets.StayTarget():
                return giver
            case _targets.RevertToUserTarget():
                if routing.user is None:
                    raise HandoffError(f"{giver.name} {_NEEDS_A_USER}")
                return routing.user
            case _targets.RandomAgentTarget():
                name = await recorded("random speaker", random.choice(target.agent_names))
                return routing.member_named(name, giver.name)
            case _targets.AskUserTarget():
                chosen = await _selection.ask_person(self._manager, routing.everyone)
                return chosen or await self._chosen_by_model(_targets.GroupManagerTarget(), giver)
            case _targets.GroupManagerTarget():
                routing.check_target(target, giver.name, self._manager.client is not None)
                return await self._chosen_by_model(target, giver)
        raise HandoffError(f"convo cannot follow a {type(target).__name__}. Choose the target in a FunctionTarget.")

    async def _chosen_by_model(self, target: _targets.GroupManagerTarget, giver: Any) -> Agent:
        group, members = self._group, self._routing.everyone
        if len(members) == 1:
            only: Agent = members[0]
            return only
        usual = group.select_speaker_prompt_template
        if (question := _selection_question(target, members, context_of(self._manager))) is not None:
            group.select_speaker_prompt_template = question.replace("{", "{{").replace("}", "}}")
        try:
            return await group._ask_model(giver, self._manager, self._routing.visible(group.messages), members)
        finally:
            group.select_speaker_prompt_template = usual

    async def _after_functions(self, target: TransitionTarget, giver: Any) -> tuple[TransitionTarget, list[Any]]:
        """Where any `FunctionTarget` leads, and the messages that it has for members."""
        notes: list[Any] = []
        context = context_of(self._manager)
        for _ in range(_MOST_FUNCTIONS_IN_A_ROW):
            if not isinstance(target, _targets.FunctionTarget):
                return target, notes
            text = content_text(self._routing.visible(self._group.messages)[-1].get("content"))
            result = await await_if_needed(await run_blocking(partial(target.fn, text, context, **target.extra_args)))
            if not isinstance(result, _targets.FunctionTargetResult):
                result = _targets.FunctionTargetResult(target=result)
            context.update(result.context_variables or {})
            notes += [result.messages] if isinstance(result.messages, str) else result.messages or []
            target = result.target
        raise HandoffError(f"The FunctionTarget of {giver.name} leads only to others. Have it return a member.")

    async def _tell(self, notes: Iterable[Any], next_speaker: Agent) -> None:
        for note in notes:
            text, reader = (note, next_speaker) if isinstance(note, str) else (note.content, note.msg_target)
            name = reader if isinstance(reader, str) else reader.name
            reader = self._routing.member_named(name, "A FunctionTargetMessage")
            self._manager._mailbox.note_draft(reader, text, Origin(relayed=True))
            await call_method(self._manager, "send", text, reader, request_reply=False, silent=True)

    async def _nested_turn(self, target: Any, giver: Any) -> tuple[Agent, Reply]:
        """A stand-in says the summary, so that the agent which asked reads it as another's word."""
        messages = self._history(giver)
        if isinstance(target, _targets.GroupChatTarget):
            config = target.group_chat_config
            opening = config.messages or content_text(messages[-1].get("content"))
            summary = (await config.pattern._chat(opening, config.max_rounds, is_silent(self._manager))()).summary
        else:
            summary = await self._nested_summary(target.nested_chat_config, giver, messages)
        self._routing.note_progress()
        self._resumes = giver
        stand_in = ConversableAgent(f"{giver.name}_nested_chat", human_input_mode="NEVER", llm_config=False)
        return self._routing.stand_ins.setdefault(giver, stand_in), summary or ""

    async def _nested_summary(self, settings: dict[str, Any], giver: Any, messages: list[MessageDict]) -> Reply:
        queue, arguments = settings["chat_queue"], (giver, messages, self._manager, settings.get("config"))
        if callable(own := settings.get("reply_func_from_nested_chats")):
            summary: Reply = (await await_if_needed(await run_blocking(partial(own, queue, *arguments))))[1]
            return summary
        side_by_side = bool(settings.get("use_async")) and all("chat_id" in chat for chat in queue)
        return (await nested_reply(queue, side_by_side, *arguments))[1]


def _circle(agents: list[Any]) -> HandoffError:
    path = " -> ".join(agent.name for agent in [*agents, agents[0]])
    return HandoffError(
        f"The context conditions hand over in a circle, {path}, in which nobody replies and the context stays the "
        "same. Give one of them a condition that is false here."
    )


def _tool_name(position: int, rule: OnCondition) -> str:
    return rule.llm_function_name or f"{HANDOFF_TOOL_PREFIX}{wire_name(rule.target.display_name())[:44]}_{position + 1}"


def _handoff_tool(position: int, rule: OnCondition, agent: Any, messages: list[MessageDict]) -> Tool:
    def hand_over(**_: Any) -> _targets.ReplyResult:  # models add arguments of their own, such as a reason
        return _targets.ReplyResult(
            message=_targets.handing_over(rule.target), target=_targets.ConditionTarget(position)
        )

    description, name = rule.condition.get_prompt(agent, messages), _tool_name(position, rule)
    return Tool(hand_over, name=name, description=description, parameters=_NO_PARAMETERS, idempotent=True)


def _selection_question(target: Any, members: list[Any], context: ContextVariables) -> str | None:
    names = str([member.name for member in members])
    if isinstance(message := target.selection_message, _targets.GroupManagerSelectionMessageContextStr):
        return fill_template(message.context_str_template, ContextVariables(context, agentlist=names))
    return None if message is None else str(message.message).replace("{agentlist}", names)


def _without_calls(messages: list[MessageDict], names: set[str], reader: str | None) -> list[MessageDict]:
    """The messages without the calls of these tools, or their results. Ids may repeat, so a result goes by position."""
    kept: list[MessageDict] = []
    wanted: list[bool] = []
    for message in messages:
        responses, calls = message.get("tool_responses") or [], message.get("tool_calls") or []
        if responses and not all(wanted) and len(responses) == len(wanted):
            left = list(compress(responses, wanted))
            text = "\n\n".join(content_text(each.get("content")) for each in left)
            kept += [message | {"tool_responses": left, "content": text}] if left else []
            wanted = []
            continue
        wanted = [(call.get("function") or {}).get("name") not in names for call in calls]
        if all(wanted):
            kept.append(message)
        elif any(wanted):
            kept.append(message | {"tool_calls": list(compress(calls, wanted))})
        elif message.get("content"):
            role = "assistant" if message.get("name", reader) == reader else "user"
            kept.append({key: message[key] for key in ("content", "name") if key in message} | {"role": role})
    return kept
