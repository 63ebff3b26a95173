"""A durable chat: a run whose journal is read to go on, and never replayed.

Each turn is one top-level chat of the run, recorded as any is. The conversation is the messages of the turns that have
not been undone. So nothing happens twice and nothing can drift, whatever has become of the model, the team or the
process; and any run of `convo run` is such a conversation too.

The run's `about` has, under `CHAT_KEY`: `version`, `options`, `undone` (the ids of turns), and `continues` if it began
as a copy of another run. Every later release must read them.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from convo.agents._conversable import ConversableAgent
from convo.groupchat._manager import GroupChatManager
from convo.groupchat._rounds import Relay
from convo.journal._context import apply_context_changes
from convo.journal._durable import running
from convo.journal._format import CHAT, ROOT, History, Node, Record
from convo.journal._run import Run
from convo.journal._store import Store
from convo.runtime._drive import run_sync
from convo.runtime._errors import JournalError
from convo.runtime._job_starts import follow_job_starts
from convo.runtime._messages import Message, copy_plain
from convo.teams._conversation import Conversation
from convo.teams._roster import roster_of
from convo.teams._team import Team

CHAT_KEY = "convo_chat"
VERSION = 1


@dataclass(frozen=True)
class Turn:
    """One message of the user's, and all that came of it."""

    node: Node
    entries: list[Record | Node]  # its messages, and its runs of code as they finished

    @property
    def messages(self) -> list[Record]:
        """Each has `from`, `to` and `message`."""
        return [entry for entry in self.entries if not isinstance(entry, Node)]

    @property
    def was_cut_short(self) -> bool:
        """Whether code or a tool began and never ended."""
        return any(step.may_have_taken_effect for step in self.node.steps_within())

    @property
    def had_effects(self) -> bool:
        return any(step.kind in ("code", "tool") for step in self.node.steps_within())


class ChatLog:
    """A chat's journal, held open so that it has one writer. Each turn's `Run` writes through it."""

    def __init__(self, store: Store, name: str) -> None:
        self.name = name
        self._store = store
        self._open()
        if (version := self.settings.get("version", VERSION)) != VERSION:
            self.release()
            raise JournalError(
                f"The chat {name!r} has format version {version}; this convo reads version {VERSION}. Upgrade convo."
            )

    @property
    def about(self) -> dict[str, Any]:
        header = next((record for record in reversed(self.records) if record["type"] == "run"), {})
        return dict(header.get("about", {}))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.about.get(CHAT_KEY, {}))

    def begin(self, about: Mapping[str, Any], earlier: list[Record], **settings: Any) -> None:
        """Start an empty log, with the records of the run that it goes on from, if any."""
        first = {"version": VERSION, "undone": [], **settings}
        self._write(History(earlier).header_with({**about, CHAT_KEY: first}))
        for record in earlier:
            if record["type"] != "run":
                self.append(record)
        run_sync(self.sync())

    def change(self, **settings: Any) -> None:
        self._write(History(self.records).header_with(self.about | {CHAT_KEY: self.settings | settings}))
        run_sync(self.sync())

    def turns(self) -> list[Turn]:
        history, undone = History(self.records), self.settings.get("undone", ())
        chats = (node for node in history.nodes[ROOT].children if node.kind == CHAT and node.id not in undone)
        turns = {node.id: Turn(node, []) for node in chats}
        for record in self.records:
            step = history.nodes[record["id"]] if record["type"] == "finished" else None
            if record["type"] == "message" and record["parent"] in turns:
                turns[record["parent"]].entries.append(record)
            elif step and step.kind == "code" and step.end is record and step.start["parent"] in turns:
                turns[step.start["parent"]].entries.append(step)
        return [turn for turn in turns.values() if turn.messages]

    def undo(self, turn: Turn) -> None:
        self.change(undone=[*self.settings["undone"], turn.node.id])

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record a new turn. A budget inside it goes on from what earlier turns spent."""
        follow_job_starts()
        self._mend()
        run = Run(self.name, self)
        run.skip_replay()
        with running(run):
            yield

    def release(self) -> None:
        self._log.close()

    # The methods below make this a `Log`.

    def append(self, record: Record) -> None:
        self._mend()
        self._may_be_torn = True
        self._log.append(record)
        self.records.append(copy_plain(record))
        self._may_be_torn = False

    async def sync(self) -> None:
        await self._log.sync()

    def close(self) -> None:
        """The end of a turn's run is not the end of the chat: see `release`."""

    def _open(self) -> None:
        self._log = self._store.open(self.name)
        self.records = list(self._log.records)
        self._may_be_torn = False

    def _mend(self) -> None:
        """A chat outlives a write that Ctrl-C or a full disk cut short. Opening the log again drops what is torn."""
        if self._may_be_torn:
            self._log.close()
            self._open()

    def _write(self, header: Record) -> None:
        self.append(header | {"time": round(time.time(), 3)})


def restore_turns(team: Team, turns: list[Turn], first_context: Mapping[str, Any]) -> None:
    """Give the team these turns in place of its conversation. Nothing is run, and the team may be another one."""
    Conversation(histories={}, groups={}).restore(roster_of(team._agents()))
    context = team.context_variables
    context.clear()
    context.update(copy_plain(dict(first_context)))
    for turn in turns:
        opening = turn.messages[0]
        for record in turn.messages:
            if not isinstance(team._recipient, GroupChatManager):
                pair = (team._sender, team._recipient)
                _hand_over(record, *(pair if record["from"] == opening["from"] else reversed(pair)))
            elif record["to"] == opening["to"]:  # the others are the manager's copies of these
                _say_in_group(record, team._recipient, team._sender if record["from"] == opening["from"] else None)
        tools = (step for step in turn.node.steps_within() if step.kind == "tool" and step.state == "finished")
        for step in sorted(tools, key=lambda step: step.end_line):
            apply_context_changes(step.end["result"], context)


def _hand_over(record: Record, speaker: ConversableAgent, listener: ConversableAgent) -> None:
    message = Message(copy_plain(record["message"]), speaker.name)
    speaker._mailbox.add(listener, message, message.view(own=True))
    listener._mailbox.add(speaker, message, message.view(own=False))


def _say_in_group(record: Record, manager: GroupChatManager, user: ConversableAgent | None) -> None:
    group, message = manager.groupchat, copy_plain(record["message"])
    speaker = user or group.agent_by_name(record["from"])
    if isinstance(speaker, ConversableAgent):
        _hand_over(record, speaker, manager)
        group.append(message, speaker)
    else:  # a member of the team that the chat had before
        group.messages.append(message)
    run_sync(Relay(manager, group).broadcast(message, speaker))
