"""What a session remembers between its turns: the team's saved conversation, and the tasks and answers.

It is stored as lines of JSON. The first is a whole conversation, and each later one has what a turn added. A process
keeps the sessions that it last worked on in memory, and reads only their new lines. So a turn parses, encodes and
writes in proportion to its own length, and not to the session's.

Each later line also has the tails of that turn's prompts, which later journals carry and need not repeat. When the
lines are replaced by one, those are forgotten. The next journal then has whole prompts, and needs none before it.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.journal._prompts import Digested, Tails
from convo.journal._store import Store
from convo.runtime import _code_report
from convo.runtime._chat import members_of
from convo.runtime._messages import MessageDict, copy_plain
from convo.runtime._secrets import count_secrets, redact
from convo.service._records import Records, RunRecord, is_addition
from convo.teams._conversation import Conversation, managers_in
from convo.teams._roster import Roster, roster_of
from convo.teams._team import Team

_OPPOSITE_ROLE = {"user": "assistant", "assistant": "user"}
_RECENT_SESSIONS = 100
_RECENT_CHARACTERS = 8_000_000  # of stored text. Parsed, it takes about four times that.


class SessionMemory:
    """The team may have been edited since. An agent that has no history is then told the tasks and answers.

    Attributes:
        stored: The text that has been read.
        has_run_code: Whether any text in it starts as a report on code.
        digested: What the journal of the last turn in this process worked out about its prompts.
    """

    def __init__(self, earlier: Sequence[MessageDict] = ()) -> None:
        """`earlier` holds the turns so far of a session that has nothing stored."""
        self.stored = ""
        self.has_run_code = False
        self.digested = Digested()
        self._tails: Tails = {}
        self._has_lost_journals = False
        self._turns = list(earlier)
        self._saved = Conversation(histories={}, groups={})
        self._has_version = False
        self._free_of_keys = (0, 0)  # how many keys were known, and how many characters had none of them

    def read(self, stored: str) -> None:
        """Take in the rest of a text that starts with the one that has been read."""
        rest = stored[len(self.stored) :]
        for number, line in enumerate(filter(None, rest.split("\n"))):
            kept = json.loads(line)
            conversation = Conversation.parse({"version": 1} | kept)
            if number or self.stored:
                self._saved.extend(conversation)
            else:
                self._saved, self._has_version = conversation, "version" in kept
            self._turns += kept["turns"]
            for tail, digest in kept.get("tails", {}).items():
                self._tails.setdefault(tail, (kept["run"], digest))
        self.has_run_code |= f'"{_code_report.START}' in rest
        self.stored = stored

    def tails_in(self, journals: Store) -> Tails:
        """What this turn's journal can carry. Each builds on those before it, so nothing if any has been deleted."""
        self._has_lost_journals = not journals.has(*{run for run, _ in self._tails.values()})
        return {} if self._has_lost_journals else self._tails

    def restore(self, team: Team) -> None:
        if not self._turns:
            return
        roster, saved = roster_of(team._agents()), self._saved
        if not self._has_version:  # the first release stored none, and knew namesakes by their bare name
            roster = {agent: agent.name for agent in roster}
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

    def after(self, team: Team, run: RunRecord, answer: str, tails: Mapping[str, str]) -> str:
        """What to store now that the team has done this run. `tails` are its journal's `tails_to_carry`."""
        roster = roster_of(team._agents())
        for agent, peer in _history_pairs(team, roster):
            agent._mailbox.history(peer)  # so that an empty one is saved too, and not taken for a new agent's
        turn = [{"role": "user", "content": run.message}, {"role": "assistant", "content": answer}]
        conversation = Conversation.of(roster)
        if not self._has_lost_journals and self._can_be_added_to() and (added := conversation.since(self._saved)):
            return f"\n{added.to_json(turns=turn, run=run.id, tails=tails)}"
        return conversation.to_json(turns=[*self._turns, *turn])

    def _can_be_added_to(self) -> bool:
        """Not once the later lines outweigh the first, since each repeats the variables; nor if a key is in it."""
        if not self._has_version or 0 <= 2 * self.stored.find("\n") <= len(self.stored):
            return False
        secrets, checked = self._free_of_keys
        known = count_secrets()
        unchecked = self.stored[checked:] if secrets == known else self.stored
        if redact(unchecked) != unchecked:
            return False
        self._free_of_keys = known, len(self.stored)
        return True


class _Recent(NamedTuple):
    memory: SessionMemory
    run_id: str  # the turn that it was read for
    saved: str  # what that turn then stored


class RecentMemories:
    """The memories that this process has last used, which need not be read and parsed again."""

    def __init__(self) -> None:
        self._memories: dict[str, _Recent] = {}  # by session, the longest unused first

    async def take(self, run: RunRecord, records: Records) -> SessionMemory:
        recent = self._memories.pop(run.session, None)
        if recent and await _is_next(run, recent.run_id, records):
            stored: str | None = recent.memory.stored + recent.saved if is_addition(recent.saved) else recent.saved
        else:
            stored = await records.memory(run.session)
        if not stored:
            return SessionMemory(run.earlier)
        known = recent.memory if recent else SessionMemory()
        memory = known if stored.startswith(known.stored) else SessionMemory()
        memory.digested = known.digested  # which is checked against each prompt
        memory.read(stored)
        return memory

    def keep(self, run: RunRecord, memory: SessionMemory, saved: str) -> None:
        """For a turn that has ended and `saved` this. A session's first is often its last, and is not kept."""
        if not memory.stored:
            return
        self._memories[run.session] = _Recent(memory, run.id, saved)
        sizes = [len(each.memory.stored) + len(each.saved) for each in self._memories.values()]
        while sum(sizes) > _RECENT_CHARACTERS or len(sizes) > _RECENT_SESSIONS:
            del self._memories[next(iter(self._memories))], sizes[0]

    def forget(self, session: str) -> None:
        self._memories.pop(session, None)


async def _is_next(run: RunRecord, earlier_id: str, records: Records) -> bool:
    """Whether no turn lies between the two. Turns run in order, and only they change a memory."""
    before = await records.owned_by(run.owner, session=run.session, before=run.id, limit=1)
    return [each.id for each in before] == [earlier_id]


def _history_pairs(team: Team, roster: Roster) -> Iterator[tuple[ConversableAgent, Agent]]:
    """Each agent, with each peer that a task makes it talk with."""
    pairs: list[tuple[Agent, Agent]] = [(team._sender, team._recipient)]
    pairs += [(agent, member) for agent in roster for member in members_of(agent)]
    for pair in pairs:
        yield from ((agent, peer) for agent, peer in (pair, pair[::-1]) if isinstance(agent, ConversableAgent))
