"""The hooks that an agent or an action executor holds."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from convo.layers.utils import create_object
from convo.runtime._errors import MisuseError

_METHODS = ("before_agent", "after_agent", "before_action", "after_action")


class RemovableHandle(NamedTuple):
    """What `register_hook` returns. Call `remove()` to take the hook off."""

    remove: Callable[[], None]


class HookList:
    """Hooks in the order in which they run."""

    def __init__(self, hooks: Any = None) -> None:
        self._hooks: list[Any] = []
        for hook in hooks if isinstance(hooks, Iterable) and not isinstance(hooks, Mapping) else filter(None, [hooks]):
            self.add(hook)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._hooks[:])  # a hook may remove itself while it runs

    def add(self, given: Any) -> RemovableHandle:
        hook = create_object(given)
        if isinstance(hook, type) or not any(hasattr(hook, method) for method in _METHODS):
            raise MisuseError(f"A hook is an object with one of {', '.join(_METHODS)}; not {hook!r}.")
        self._hooks.append(hook)

        def remove() -> None:
            with suppress(ValueError):
                self._hooks.remove(hook)

        return RemovableHandle(remove)


def methods_named(method: str, hooks: Iterable[Any]) -> list[Callable[..., Any]]:
    return [getattr(hook, method) for hook in hooks if hasattr(hook, method)]
