"""The `selection` section of a team file, as a group and its manager."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from convo.agents._code_runner import can_run
from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.agents._stopping import signs_off
from convo.groupchat._group import GroupChat
from convo.groupchat._manager import GroupChatManager
from convo.runtime._code_report import reports_success
from convo.runtime._messages import MessageDict, Origin, content_text
from convo.teams._schema import TeamSchema


def manager_for(
    team: TeamSchema,
    agents: Mapping[str, ConversableAgent],
    selector_config: Callable[[], dict[str, Any]],
    *,
    unattended: bool,
) -> GroupChatManager:
    selection = team.selection
    method = "auto" if unattended and selection.method == "manual" else selection.method
    graph: dict[Agent, list[Agent]] | None = None
    if selection.transitions is not None:
        # An empty list is left out: here it means nobody, and to GroupChat it means anybody.
        listed = selection.transitions.items()
        graph = {agents[name]: [agents[each] for each in after] for name, after in listed if after}
    group = GroupChat(
        list(agents.values()),
        max_round=team.limits.max_rounds,
        speaker_selection_method=partial(_caller_or, method),
        allowed_or_disallowed_speaker_transitions=graph,
        speaker_transitions_type=None if graph is None else "allowed",
    )
    is_finished = None
    if selection.must_pass:
        is_finished = partial(_signs_off_after_a_pass, group, agents[selection.must_pass], team.names("assistant"))
        for agent in agents.values():
            agent._is_termination_msg = is_finished
    llm_config = selector_config() if method in ("auto", "manual") else False
    return GroupChatManager(group, llm_config=llm_config, is_termination_msg=is_finished)


def _caller_or(method: str, last_speaker: Agent, group: GroupChat) -> Agent | str:
    """A tool's result goes back to whoever called it, so that a call costs nobody their turn."""
    if len(group.messages) > 1 and group.messages[-1].get("tool_responses"):
        return group.agent_by_name(group.messages[-2].get("name", "")) or method
    return method


def _signs_off_after_a_pass(
    group: GroupChat, runner: ConversableAgent, assistants: Collection[str], message: MessageDict
) -> bool:
    """The stop word counts only if the runner's last run succeeded, and nobody has written code since."""
    if not signs_off(message, Origin(from_model=message.get("name") in assistants)):
        return False
    for said in reversed(group.messages):
        text = content_text(said.get("content"))
        if said.get("name") == runner.name and text and not said.get("tool_responses"):
            return reports_success(text)
        if said.get("name") in assistants and can_run(runner, said):
            return False
    return False
