"""The stored form of what an agent, and those nested in it, remember of one session."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from pydantic import TypeAdapter, ValidationError

from convo.layers.memory._sessions import Sessions
from convo.layers.schema import AgentMessage
from convo.models._structured import describe
from convo.runtime._errors import ConfigError

VERSION = 1


class Stateful(Protocol):
    """An agent with a memory, and perhaps with others nested in it."""

    memory: Sessions

    def _children(self) -> Mapping[str, "Stateful"]: ...


def saved(agent: Stateful, session_id: Any) -> dict[str, Any]:
    return {"version": VERSION} | {f"{path}memory": each.memory._saved(session_id) for path, each in tree(agent)}


def load(agent: Stateful, state: Mapping[str, Any], session_id: Any) -> None:
    """All of it is checked before any memory is changed."""
    if not isinstance(state, Mapping):
        raise ConfigError(f"A state is the dict that state_dict() gave, not a {type(state).__name__}.")
    if state.get("version", VERSION) != VERSION:  # Lagent's own have none
        raise ConfigError(f"This state has format {state['version']!r}, and convo reads {VERSION}. Upgrade convo.")
    agents = {f"{path}memory": each for path, each in tree(agent)}
    if (keys := state.keys() - {"version"}) != agents.keys():
        raise ConfigError(f"This state is of another agent: it has {sorted(keys)}, and needs {sorted(agents)}.")
    try:
        memories = TypeAdapter(dict[str, list[AgentMessage]]).validate_python({key: state[key] for key in keys})
    except ValidationError as error:
        raise ConfigError(f"This state is damaged: {describe(error)}.") from None
    for key, each in agents.items():
        each.memory.get(session_id).load(memories[key])


def tree(agent: Stateful, path: str = "", above: tuple[Stateful, ...] = ()) -> Iterator[tuple[str, Stateful]]:
    """An agent and all within it, each with its path. One may refer back to its parent."""
    if agent not in above:
        yield path, agent
        for name, child in agent._children().items():
            yield from tree(child, f"{path}{name}.", (*above, agent))
