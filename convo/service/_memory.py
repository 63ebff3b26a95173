"""What a session remembers between its turns: the team's saved conversation, and the tasks and answers."""

import json
from collections.abc import Iterator
from typing import Any

from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.runtime import _code_report
from convo.runtime._chat import members_of
from convo.runtime._messages import MessageDict, copy_plain
from convo.teams._conversation import Conversation, managers_in
from convo.teams._roster import Roster, roster_of
from convo.teams._team import Team

_OPPOSITE_ROLE = {"user": "assistant", "assistant": "user"}


class SessionMemory:
    """The team may have been edited since. An agent that has no history is then told the tasks and answers."""

    def __init__(self, stored: str | None, earlier: list[MessageDict]) -> None:
        """`earlier` holds the turns so far of a session that has nothing stored."""
        self._kept: dict[str, Any] = json.loads(stored) if stored else {"turns": earlier, "histories": {}, "groups": {}}
        self._turns: list[MessageDict] = self._kept["turns"]
        self.has_run_code = f'"{_code_report.START}' in (stored or "")  # whether any text starts as a report on code

    def restore(self, team: Team) -> None:
        if not self._turns:
            return
        roster = roster_of(team._agents())
        if "version" not in self._kept:  # the first release stored none, and knew namesakes by their bare name
            roster = {agent: agent.name for agent in roster}
        saved = Conversation.parse({"version": 1} | self._kept)
        saved.restore(roster, keep_other_variables=True)
        for agent, peer in _history_pairs(team, roster):
            if roster[peer] not in saved.histories.get(roster[agent], {}):
                gave_the_tasks = agent is team._sender
                agent._mailbox.history(peer)[:] = [
                    each | {"role": _OPPOSITE_ROLE[each["role"]]} if gave_the_tasks else each
                    for each in copy_plain(self._turns)
                ]
        for manager, label in managers_in(roster):
            if label not in saved.groups:
                manager.groupchat.messages[:] = copy_plain(self._turns)

    def after(self, team: Team, task: str, answer: str) -> str:
        """What to store now that the team has done this task."""
        roster = roster_of(team._agents())
        for agent, peer in _history_pairs(team, roster):
            agent._mailbox.history(peer)  # so that an empty one is saved too, and not taken for a new agent's
        turns = [*self._turns, {"role": "user", "content": task}, {"role": "assistant", "content": answer}]
        return Conversation.of(roster).to_json(turns=turns)


def _history_pairs(team: Team, roster: Roster) -> Iterator[tuple[ConversableAgent, Agent]]:
    """Each agent, with each peer that a task makes it talk with."""
    pairs: list[tuple[Agent, Agent]] = [(team._sender, team._recipient)]
    pairs += [(agent, member) for agent in roster for member in members_of(agent)]
    for pair in pairs:
        yield from ((agent, peer) for agent, peer in (pair, pair[::-1]) if isinstance(agent, ConversableAgent))
