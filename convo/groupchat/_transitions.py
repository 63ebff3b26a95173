"""Who may speak after whom."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, filterfalse
from typing import Any

from convo.agents._protocols import Agent

Transitions = dict[Agent, list[Agent]]


def has_self_loops(allowed_speaker_transitions: Mapping[Agent, Sequence[Agent]]) -> bool:
    """Whether `allowed_speaker_transitions` lets any agent speak twice in a row."""
    return any(agent in successors for agent, successors in allowed_speaker_transitions.items())


def invert_disallowed_to_allowed(
    disallowed_speaker_transitions_dict: Mapping[Agent, Sequence[Agent]], agents: Sequence[Agent]
) -> Transitions:
    """For each of `agents`, all the others and itself, less those in `disallowed_speaker_transitions_dict`."""
    barred = {agent: set(disallowed_speaker_transitions_dict.get(agent, ())) for agent in agents}
    return {agent: list(filterfalse(barred[agent].__contains__, agents)) for agent in agents}


def check_graph_validity(allowed_speaker_transitions_dict: Any, agents: Sequence[Agent]) -> None:
    """Raise `ValueError` for a graph that cannot be followed, and log a warning for one that looks unintended.

    Args:
        allowed_speaker_transitions_dict: For each agent, a list of those who may speak next.
        agents: Everyone in the group.
    """
    graph = allowed_speaker_transitions_dict
    check_shape(graph, agents)
    reached = set(chain.from_iterable(graph.values()))
    log = logging.getLogger("convo")
    if isolated := [agent.name for agent in agents if agent not in reached and not graph.get(agent)]:
        log.warning("These agents are isolated: no transition leads to them or from them: %s", isolated)
    if outsiders := sorted(agent.name for agent in reached.difference(agents)):
        log.warning("Transitions lead to %s, who cannot speak while they are not among the agents.", outsiders)
    if repeated := [agent.name for agent, successors in graph.items() if len(set(successors)) < len(successors)]:
        log.warning("These agents list duplicate successors: %s", repeated)


def check_shape(graph: Any, agents: Sequence[Agent]) -> None:
    if not isinstance(graph, dict) or not all(isinstance(successors, list) for successors in graph.values()):
        raise ValueError("Speaker transitions must be a dict from each agent to a list of agents.")
    members = set(agents)
    everyone: Iterable[Any] = chain(graph, *graph.values())
    with suppress(TypeError):  # a value that cannot be hashed is reported below
        everyone = dict.fromkeys(chain(graph, *graph.values()))  # each once, though every list may have it
    for named in everyone:
        if not hasattr(named, "receive"):
            raise ValueError(f"Speaker transitions hold agents themselves, not values such as {named!r}.")
        if named in graph and named not in members:
            raise ValueError(f"The speaker transitions name {named.name}, who is not among the agents.")
