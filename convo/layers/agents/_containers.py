"""A list and a dict that hold only agents."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any

from convo.layers.agents._agent import AgentTree
from convo.runtime._errors import MisuseError


class _WrongItem(MisuseError, TypeError):
    """A `TypeError`, as in Lagent."""


class _WrongKey(MisuseError, KeyError):
    """A `KeyError`, as in Lagent."""


class AgentList(AgentTree, MutableSequence[Any]):
    """A list of `agents`, whose memories are saved, loaded and reset with those of the agent that holds it.

    Raises:
        TypeError: If an item is not an agent, an `AgentList` or an `AgentDict`.
    """

    def __init__(self, agents: Iterable[Any] | None = None) -> None:
        self._agents = [_checked(each) for each in agents or ()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._agents!r})"

    def __len__(self) -> int:
        return len(self._agents)

    def __getitem__(self, index: Any) -> Any:
        return AgentList(self._agents[index]) if isinstance(index, slice) else self._agents[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._agents[index] = [_checked(each) for each in value] if isinstance(index, slice) else _checked(value)

    def __delitem__(self, index: Any) -> None:
        del self._agents[index]

    def __add__(self, other: Iterable[Any]) -> "AgentList":
        return AgentList([*self, *other])

    def insert(self, index: int, value: Any) -> None:
        """Put the agent `value` before the one at `index`."""
        self._agents.insert(index, _checked(value))

    def sort(self, *, key: Any, reverse: bool = False) -> None:
        """Order the agents by the function `key`, from the highest if `reverse`."""
        self._agents.sort(key=key, reverse=reverse)

    def _children(self) -> dict[str, AgentTree]:
        return {str(index): each for index, each in enumerate(self._agents)}


class AgentDict(AgentTree, MutableMapping[str, Any]):
    """A dict of `agents` by name, whose memories are saved, loaded and reset with those of the agent that holds it.

    Raises:
        TypeError: If a value is not an agent, an `AgentList` or an `AgentDict`.
        KeyError: If a name is not a string, or has a dot.
    """

    def __init__(self, agents: Mapping[str, Any] | None = None) -> None:
        self._agents: dict[str, AgentTree] = {}
        self.update(agents or {})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._agents!r})"

    def __len__(self) -> int:
        return len(self._agents)

    def __iter__(self) -> Iterator[str]:
        return iter(self._agents)

    def __getitem__(self, name: str) -> Any:
        return self._agents[name]

    def __setitem__(self, name: str, agent: Any) -> None:
        if not isinstance(name, str) or "." in name:  # dots part the names in a saved state
            raise _WrongKey(f"Name each agent with a string that has no dot, not {name!r}.")
        self._agents[name] = _checked(agent)

    def __delitem__(self, name: str) -> None:
        del self._agents[name]

    def _children(self) -> dict[str, AgentTree]:
        return dict(self._agents)


def _checked(item: Any) -> AgentTree:
    if not isinstance(item, AgentTree):
        raise _WrongItem(
            f"AgentList and AgentDict hold agents of convo.layers, not {item!r}. Use a plain list or dict."
        )
    return item
