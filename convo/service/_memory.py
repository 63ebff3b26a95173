"""A session's memory: the agents' histories as plain messages, by name. Restoring it runs nothing.

The tasks and answers are kept as well. An agent that has no history, because the team has changed, is told those.
"""

import json
from collections.abc import Iterator
from typing import Any

from convo.agents._conversable import ConversableAgent
from convo.groupchat._manager import GroupChatManager
from convo.runtime._messages import MessageDict, copy_plain
from convo.runtime._secrets import redact
from convo.service._teams import agents_of
from convo.teams._team import Team

_OPPOSITE = {"user": "assistant", "assistant": "user"}


class Memory:
    def __init__(self, stored: str | None, earlier: list[MessageDict]) -> None:
        """`earlier` holds the turns so far of a session that has nothing stored."""
        kept: dict[str, Any] = json.loads(stored) if stored else {"turns": earlier, "histories": {}, "groups": {}}
        self._turns: list[MessageDict] = kept["turns"]
        self._histories: dict[str, dict[str, list[MessageDict]]] = kept["histories"]
        self._groups: dict[str, list[MessageDict]] = kept["groups"]

    def restore(self, team: Team) -> None:
        if not self._turns:
            return
        for agent, peer in _links(team):
            history = self._histories.get(agent.name, {}).get(peer.name)
            if history is None:
                gave_the_tasks = agent is team._sender
                history = [each | {"role": _OPPOSITE[each["role"]]} if gave_the_tasks else each for each in self._turns]
            agent._mailbox.history(peer)[:] = copy_plain(history)
        for manager in _managers(team):
            manager.groupchat.messages[:] = copy_plain(self._groups.get(manager.name, self._turns))

    def after(self, team: Team, task: str, answer: str) -> str:
        """What to store now that the team has done this task."""
        turns = [*self._turns, {"role": "user", "content": task}, {"role": "assistant", "content": answer}]
        histories: dict[str, dict[str, list[MessageDict]]] = {}
        for agent, peer in _links(team):
            histories.setdefault(agent.name, {})[peer.name] = agent._mailbox.history(peer)
        groups = {manager.name: manager.groupchat.messages for manager in _managers(team)}
        return redact(json.dumps({"turns": turns, "histories": histories, "groups": groups}, default=str))


def _managers(team: Team) -> list[GroupChatManager]:
    return [agent for agent in agents_of(team) if isinstance(agent, GroupChatManager)]


def _links(team: Team) -> Iterator[tuple[ConversableAgent, Any]]:
    """Each agent, with each peer that it has a history with."""
    pairs = [(team._sender, team._recipient)]
    pairs += [(manager, member) for manager in _managers(team) for member in manager._members()]  # type: ignore[misc]
    for pair in pairs:
        yield from ((agent, peer) for agent, peer in (pair, pair[::-1]) if isinstance(agent, ConversableAgent))
