"""Who is in a team, and the label by which each is known in a saved conversation."""

from collections import Counter, deque
from collections.abc import Iterable

from convo.agents._protocols import Agent
from convo.runtime._chat import members_of

Roster = dict[Agent, str]


def roster_of(agents: Iterable[Agent]) -> Roster:
    """These agents and the members of their groups at any depth, each with a label of its own.

    A label is the agent's name. Where several have one name, as the managers of nested groups do by default, it is
    the path through the groups, such as "chat_manager/writers/critic". Labels are stored, so they must not change.
    """
    paths: dict[Agent, str] = {}
    unseen = deque((agent, agent.name) for agent in agents)
    while unseen:
        agent, path = unseen.popleft()
        if agent not in paths:
            paths[agent] = path
            unseen += ((member, f"{path}/{member.name}") for member in members_of(agent))
    namesakes = Counter(agent.name for agent in paths)
    roster: Roster = {}
    taken: Counter[str] = Counter()
    for agent, path in paths.items():
        label = agent.name if namesakes[agent.name] == 1 else path
        taken[label] += 1
        roster[agent] = label if taken[label] == 1 else f"{label}#{taken[label]}"
    return roster
