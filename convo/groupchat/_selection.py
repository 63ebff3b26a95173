"""Choosing the next speaker: who is eligible, and a small strategy for each method."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from convo.agents._human_reply import ask
from convo.agents._protocols import Agent
from convo.agents._summary import plain_answer
from convo.exception_utils import NoEligibleSpeaker
from convo.groupchat._mentions import mentions
from convo.io._transcript import notice, say
from convo.runtime._drive import settle
from convo.runtime._gate import recorded
from convo.runtime._messages import MessageDict, as_prose, called_functions

if TYPE_CHECKING:
    from convo.groupchat._group import GroupChat

Strategy = Callable[["GroupChat", Agent, Any, list[Agent]], Awaitable[Agent | None]]

_MANUAL_TRIES = 3


async def select(group: "GroupChat", last_speaker: Agent, selector: Any) -> Agent:
    method: object = group.speaker_selection_method
    if callable(method):
        choice = await settle(method(last_speaker, group))
        if not isinstance(choice, str):
            return _chosen_by_user(group, choice)
        method = choice
    strategy = strategy_named(method)
    if len(group.agents) < 2:
        raise ValueError(f"A group needs at least 2 agents to choose from, and this has {len(group.agents)}.")
    eligible = _tool_runners(group, last_speaker) or group._successors(last_speaker)
    if not eligible:
        raise NoEligibleSpeaker(f"Nobody may speak after {last_speaker.name}.")
    if len(eligible) == 1:
        return eligible[0]
    return await strategy(group, last_speaker, selector, eligible) or group.next_agent(last_speaker, eligible)


def strategy_named(method: object) -> Strategy:
    if isinstance(method, str) and method.lower() in _STRATEGIES:
        return _STRATEGIES[method.lower()]
    raise ValueError(f"speaker_selection_method is a function or one of {', '.join(_STRATEGIES)}; not {method!r}.")


async def ask_person(group: "GroupChat", selector: Any, agents: list[Agent]) -> Agent | None:
    menu = "\n".join(f"{number}: {agent.name}" for number, agent in enumerate(agents, 1))
    say(f"Who speaks next?\n{menu}")
    by_answer = {agent.name: agent for agent in agents} | {str(n): agent for n, agent in enumerate(agents, 1)}
    for _ in range(_MANUAL_TRIES):
        answer = (await ask(selector, "Type a number, or press Enter to leave it to the group: ") or "").strip()
        if answer in by_answer or answer in ("", "q"):
            return by_answer.get(answer)
        say(f"That is not a number from 1 to {len(agents)}.")
    return None


async def ask_model(group: "GroupChat", selector: Any, history: list[MessageDict], agents: list[Agent]) -> Agent | None:
    """None if there is no model, or if it never names exactly one agent."""
    client = group._selector_client() or getattr(selector, "client", None)
    if client is None:
        return None
    if group.select_speaker_transform_messages is not None:
        history = group.select_speaker_transform_messages._transform_messages(history)
    role, names = group.role_for_select_speaker_messages, [agent.name for agent in agents]
    request = [{"role": "system", "content": group.select_speaker_msg(agents)}]
    request += [message | {"role": "user"} for message in as_prose(history)]
    if (prompt := group.select_speaker_prompt(agents)) is not None:
        request.append({"role": role, "content": prompt})
    for _ in range(1 + (group.max_retries_for_selecting_speaker or 0)):
        answer = await plain_answer(selector, request, client=client)
        found = mentions(answer, names)
        if group.select_speaker_auto_verbose:
            notice(f"The selector answered {answer!r}, which names {list(found) or 'nobody'}.", color="green")
        if len(found) == 1:
            return agents[names.index(next(iter(found)))]
        again = group.select_speaker_auto_multiple_template if found else group.select_speaker_auto_none_template
        exchange = [{"role": "assistant", "content": answer}, {"role": role, "content": again.format(agentlist=names)}]
        request = request + exchange
    return None


async def _auto(group: "GroupChat", last_speaker: Agent, selector: Any, agents: list[Agent]) -> Agent | None:
    return await ask_model(group, selector, group.messages, agents)


async def _manual(group: "GroupChat", last_speaker: Agent, selector: Any, agents: list[Agent]) -> Agent | None:
    return await group._ask_person(selector, agents) or await ask_model(group, selector, group.messages, agents)


async def _random(group: "GroupChat", last_speaker: Agent, selector: Any, agents: list[Agent]) -> Agent | None:
    # The draw is made in a replay too, so that a seeded generator stays in step.
    drawn = group.random_select_speaker(agents)
    position: int = await recorded("random speaker", group.agents.index(drawn))
    return group.agents[position]


async def _round_robin(group: "GroupChat", last_speaker: Agent, selector: Any, agents: list[Agent]) -> Agent | None:
    return group.next_agent(last_speaker, agents)


_STRATEGIES: dict[str, Strategy] = {"auto": _auto, "manual": _manual, "random": _random, "round_robin": _round_robin}


def _chosen_by_user(group: "GroupChat", choice: Any) -> Agent:
    if choice is None:
        raise NoEligibleSpeaker("The selection function returned None.")
    if choice not in group.agents:
        shown = getattr(choice, "name", choice)
        raise ValueError(f"The selection function returned {shown!r}, which is not one of {group.agent_names}.")
    agent: Agent = choice
    return agent


def _tool_runners(group: "GroupChat", last_speaker: Agent) -> list[Agent]:
    """Who should answer the calls in the last message, if it has any."""
    if not (group.func_call_filter and group.messages and (calls := called_functions(group.messages[-1]))):
        return []
    wanted = {call.get("name") for call in calls}
    equipped: list[Any] = [agent for agent in group.agents if getattr(agent, "function_map", None)]
    if complete := [agent for agent in equipped if wanted <= agent.function_map.keys()]:
        return complete
    if owners := [agent for agent in equipped if wanted & agent.function_map.keys()]:
        # One of them answers for all, so it must be one who asks a person, if any does.
        return [max(owners, key=lambda agent: agent.human_input_mode == "ALWAYS")]
    if equipped or getattr(last_speaker, "client", None):
        return equipped[:1] or [last_speaker]  # anyone can tell a model that it made the tool up
    raise ValueError(
        f"No agent in the group can run {', '.join(map(str, wanted))}. Register it for execution with one."
    )
