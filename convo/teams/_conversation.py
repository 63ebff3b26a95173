"""A team's conversation as JSON, for programs and the service alike. Every later release must load what this saves."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from convo.agents._conversable import ConversableAgent
from convo.agents._protocols import Agent
from convo.agents._runs import partner_of
from convo.agents._terms import terms_of
from convo.groupchat._manager import GroupChatManager
from convo.runtime._chat import members_of
from convo.runtime._context import ContextVariables
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._messages import MessageDict, copy_plain
from convo.runtime._plain_data import plain_data
from convo.runtime._secrets import redact
from convo.teams._roster import Roster, roster_of
from convo.teams._team import Team

VERSION = 1

_DEEPEST_VALUE = 100
_UNCHANGED = "Nothing was loaded."


def save_conversation(*agents: Agent | Team) -> str:
    """Save what some agents have said to each other, and their context variables. Known API keys are struck out.

    It saves each agent's history with each of the others, with every key of each message, and each group's messages. A
    Pillow image becomes a data URL. Settings, tools and other attributes are not saved, and nor are nested chats with
    agents that are not given.

    The text is one JSON object:

    - `version` is 1.
    - `histories` has the messages of each agent with each of its peers, so a group's messages appear twice for each
      member.
    - `groups` has the messages of each manager's group.
    - `contexts` has, for each context, the `agents` that share it and its `values`.

    Where several agents have one name, each goes by its path through the groups, such as `chat_manager/writers/critic`.

    Args:
        *agents: An agent that is `run`, both agents of a pair, a group's manager and any outsider who talks to it, or a
            `Team`. The members of groups, at any depth, come with their manager. Histories with others are left out.

    Returns:
        JSON text with a version, for `load_conversation`.

    Raises:
        MisuseError: An agent has talked only with agents that are not given, or a context variable holds a key or
            something that JSON would change, such as a tuple or a date.

    Example:
        ```python
        saved = convo.teams.save_conversation(user, assistant)
        ```
    """
    roster = _roster_for(agents)
    _add_run_partners(roster, lambda agent, _: agent._run_partner is not None)
    for agent in (each for each in agents if isinstance(each, ConversableAgent)):
        peers = [peer for peer, history in agent.chat_messages.items() if history]
        if peers and roster.keys().isdisjoint(peers):
            names = ", ".join(str(getattr(peer, "name", peer)) for peer in peers)
            raise MisuseError(f"{roster[agent]} has talked only with {names}. Give both sides to save_conversation.")
    return Conversation.of(roster).to_json()


def load_conversation(saved: str | bytes | Mapping[str, Any], *agents: Agent | Team) -> None:
    """Give agents a saved conversation, in place of the one that they have with each other. Nothing is run.

    Go on with `run` or `initiate_chat`, given `clear_history=False`; or with `Team.run`.

    Args:
        saved: What `save_conversation` gave, as it is or parsed.
        *agents: As they were given to `save_conversation`, in this process or another. They are matched by name. One
            that is new starts with no messages. Each `context_variables` object stays, and gets the saved values.

    Raises:
        ConfigError: `saved` is damaged, is from a newer convo, or has an agent that is not given. Nothing has changed.
    """
    conversation, roster = Conversation.parse(saved), _roster_for(agents)
    _add_run_partners(roster, lambda agent, label: agent._run_partner is not None or label in conversation.histories)
    conversation.check_fits(roster)
    conversation.restore(roster)


class _Context(BaseModel):
    """One `ContextVariables` object, and the agents that share it."""

    agents: list[str]
    values: dict[str, Any]


class Conversation(BaseModel):
    """Agents go by their labels in the roster."""

    histories: dict[str, dict[str, list[MessageDict]]]  # each agent's, with each of its peers
    groups: dict[str, list[MessageDict]]
    contexts: list[_Context] = []

    @classmethod
    def of(cls, roster: Roster) -> Self:
        histories = {
            label: {roster[peer]: history for peer, history in agent.chat_messages.items() if peer in roster}
            for agent, label in roster.items()
            if isinstance(agent, ConversableAgent)
        }
        groups = {label: manager.groupchat.messages for manager, label in managers_in(roster)}
        contexts = [_Context(agents=labels, values=_checked(live)) for live, labels in _contexts_in(roster)]
        return cls.model_construct(histories=histories, groups=groups, contexts=contexts)

    @classmethod
    def parse(cls, saved: object) -> Self:
        if not isinstance(saved, str | bytes | Mapping):
            raise TypeError(f"The first argument is what save_conversation gave, not a {type(saved).__name__}.")
        try:
            data = saved if isinstance(saved, Mapping) else json.loads(saved)
        except (ValueError, RecursionError) as error:
            raise _damaged(f"it is not JSON ({error})") from None
        if not isinstance(data, Mapping) or type(version := data.get("version")) is not int:
            raise _damaged("it has no version number")
        if version != VERSION:
            raise ConfigError(
                f"This conversation has format version {version}; this convo reads version {VERSION}. {_UNCHANGED} "
                "Upgrade convo."
            )
        try:
            return cls.model_validate(dict(data))
        except ValidationError as error:  # whose own text would quote the messages
            first = error.errors()[0]
            raise _damaged(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None

    def to_json(self, **more: Any) -> str:
        contexts = [dict(each) for each in self.contexts]
        data = {"version": VERSION, **more, "histories": self.histories, "groups": self.groups, "contexts": contexts}
        try:
            return redact(json.dumps(data, allow_nan=False, default=plain_data))
        except (TypeError, ValueError, RecursionError):  # a message holds NaN, a cycle or an odd key
            return json.dumps(plain_data(data) | {"contexts": contexts})

    def since(self, earlier: "Conversation") -> Self | None:
        """The messages that `earlier` lacks, with the present variables. None if anything else has changed."""
        now, before = self._lists(), earlier._lists()
        if now.keys() != before.keys() or any(now[key][: len(old)] != old for key, old in before.items()):
            return None
        histories = {
            label: {peer: new for peer, history in by_peer.items() if (new := history[len(before[label, peer]) :])}
            for label, by_peer in self.histories.items()
        }
        groups = {label: messages[len(before[label, None]) :] for label, messages in self.groups.items()}
        return self.model_construct(histories=histories, groups=groups, contexts=self.contexts)

    def extend(self, later: "Conversation") -> None:
        """Add what `since` gave."""
        lists = self._lists()
        for key, messages in later._lists().items():
            lists[key] += messages
        self.contexts = later.contexts

    def _lists(self) -> dict[tuple[str, str | None], list[MessageDict]]:
        """By agent and peer. A group's has no peer."""
        return {(label, None): messages for label, messages in self.groups.items()} | {
            (label, peer): history for label, by_peer in self.histories.items() for peer, history in by_peer.items()
        }

    def check_fits(self, roster: Roster) -> None:
        """Raise unless all that was saved has somewhere to go."""
        labels = set(roster.values())
        keepers = {label for agent, label in roster.items() if isinstance(agent, ConversableAgent)}
        talks = [(label, peer) for label, by_peer in self.histories.items() for peer in by_peer if by_peer[peer]]
        missing = ({label for label, _ in talks} - keepers) | ({peer for _, peer in talks} - labels)
        missing |= {label for label in self.groups if self.groups[label]} - labels
        for context in self.contexts:
            if context.values and keepers.isdisjoint(context.agents):
                missing.update(context.agents)
        if missing:
            raise ConfigError(
                f"This conversation has {', '.join(sorted(missing))}, but the agents given are "
                f"{', '.join(sorted(labels))}. {_UNCHANGED} Give the agents that were saved, with the same names."
            )
        managers = {label for _, label in managers_in(roster)}
        if others := [label for label in self.groups if self.groups[label] and label not in managers]:
            raise ConfigError(f"{others[0]} was saved as a group. {_UNCHANGED} Give a GroupChatManager of that name.")

    def restore(self, roster: Roster, *, keep_other_variables: bool = False) -> None:
        """Whatever was saved for an agent that is not in the roster is passed over."""
        by_label: dict[str, list[Agent]] = {}
        for agent, label in roster.items():
            by_label.setdefault(label, []).append(agent)
        for agent, label in roster.items():
            if isinstance(agent, ConversableAgent):
                for peer in [peer for peer in agent.chat_messages if peer in roster]:
                    agent._mailbox.clear(peer)
                for peer_label, history in self.histories.get(label, {}).items():
                    for peer in by_label.get(peer_label, ()):
                        agent._mailbox.history(peer)[:] = copy_plain(history)
        for manager, label in managers_in(roster):
            manager.groupchat.messages[:] = copy_plain(self.groups.get(label, []))
        for live, labels in _contexts_in(roster):
            saved = [each.values for each in self.contexts if not set(labels).isdisjoint(each.agents)]
            if saved and not keep_other_variables:
                live.clear()
            for values in saved:
                live.update(copy_plain(values))


def managers_in(roster: Roster) -> Iterator[tuple[GroupChatManager, str]]:
    return ((agent, label) for agent, label in roster.items() if isinstance(agent, GroupChatManager))


def _roster_for(given: Sequence[Agent | Team]) -> Roster:
    if not given:
        raise MisuseError("Give the agents whose conversation this is, such as a user proxy and its assistant.")
    agents: list[Agent] = []
    for each in given:
        if isinstance(each, Team):
            agents += each._agents()
        elif hasattr(each, "receive"):
            agents.append(each)
        else:
            advice = "Give its manager." if hasattr(each, "agents") else "Give each as an argument of its own."
            raise TypeError(f"A conversation belongs to agents or a Team, not to a {type(each).__name__}. {advice}")
    return roster_of(agents)


def _add_run_partners(roster: Roster, is_wanted: Callable[[ConversableAgent, str], bool]) -> None:
    """The hidden side of `run`. Its label is made from the agent's, so that no member's label depends on it."""
    for agent, label in list(roster.items()):
        if isinstance(agent, ConversableAgent) and is_wanted(agent, f"{label}/#runs"):
            roster[partner_of(agent, ConversableAgent)] = f"{label}/#runs"


def _contexts_in(roster: Roster) -> list[tuple[ContextVariables, list[str]]]:
    found: dict[int, tuple[ContextVariables, list[str]]] = {}
    # A pattern's members get its context only when a chat begins, and may hold another conversation's until then.
    managers = {member: each for each in roster if terms_of(each) for member in members_of(each)}
    for agent, label in roster.items():
        if isinstance(context := getattr(managers.get(agent, agent), "context_variables", None), ContextVariables):
            found.setdefault(id(context), (context, []))[1].append(label)
    return list(found.values())


def _checked(context: ContextVariables) -> dict[str, Any]:
    for name, value in context.items():
        if flaw := _flaw_in({name: value}):
            raise MisuseError(
                redact(f"The context variable {name!r} cannot be saved, since it holds {flaw}. ")
                + "Keep only text, numbers, booleans, None, lists and dicts with text keys in it, and no secret."
            )
    return context.to_dict()


def _flaw_in(value: Any, depth: int = 0) -> str | None:
    """What in this value would not come back from JSON as it is. A subclass, such as an enum, would not."""
    kind = type(value)
    if depth > _DEEPEST_VALUE:
        return f"itself, or values nested more than {_DEEPEST_VALUE} deep"
    if kind is dict and (odd := [key for key in value if type(key) is not str]):
        return f"a key of type {type(odd[0]).__name__}"
    if kind in (dict, list):
        items = [*value, *value.values()] if kind is dict else value
        return next(filter(None, (_flaw_in(item, depth + 1) for item in items)), None)
    if kind is str:
        return None if redact(value) == value else "an API key"
    if kind is float:
        return None if math.isfinite(value) else repr(value)
    if kind is int:
        return None if plain_data(value) == value else "too long a number"
    return None if value is None or kind is bool else f"a value of type {kind.__name__}"


def _damaged(problem: str) -> ConfigError:
    return ConfigError(redact(f"This is not a saved conversation: {problem}. {_UNCHANGED} Give it whole and unedited."))
