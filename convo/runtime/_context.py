"""`ContextVariables`: the state that a team's agents and tools share."""

import re
from collections.abc import Collection, ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextlib import contextmanager
from contextvars import ContextVar
from string import Formatter
from typing import Any, Self


class ContextVariables:
    """Named values that agents, tools, conditions and templates share. A model sees only what is put in a message.

    It reads like a dict, except that looping over it gives pairs. A tool gets the live object through a parameter of
    this type, which its model is not shown.

    Args:
        data: The values to begin with. The dict is copied.
        **values: More of them.

    Example:
        ```python
        def sign_in(name: str, context_variables: ContextVariables) -> str:
            context_variables["customer"] = name
            return "Signed in."
        ```
    """

    def __init__(self, data: "Mapping[str, Any] | ContextVariables | None" = None, **values: Any) -> None:
        if not (data is None or hasattr(data, "keys")):
            raise TypeError(f'Context variables are made from a dict, such as {{"tier": "gold"}}, not from {data!r}.')
        self.data: dict[str, Any] = {**(data or {}), **values}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Context variables with the values in `data`."""
        return cls(data)

    def to_dict(self) -> dict[str, Any]:
        """The values, in a new dict."""
        return dict(self.data)

    def model_dump(self) -> dict[str, Any]:
        """The values under the key "data", as AG2 gives them."""
        return {"data": self.to_dict()}

    def get(self, key: str, default: Any = None) -> Any:
        """The value of `key`, or `default` if there is none."""
        return self.data.get(key, default)

    def set(self, key: str, value: Any) -> None:
        """Give `key` this `value`."""
        self.data[key] = value

    def remove(self, key: str) -> bool:
        """Take out `key`, and say whether it was there."""
        was_there = key in self.data
        self.data.pop(key, None)
        return was_there

    def update(self, other: "Mapping[str, Any] | ContextVariables") -> None:
        """Set every value that `other` has."""
        self.data.update(other.items())

    def contains(self, key: str) -> bool:
        """Whether `key` has a value."""
        return key in self.data

    def clear(self) -> None:
        """Take out every value."""
        self.data.clear()

    def keys(self) -> KeysView[str]:
        """The names."""
        return self.data.keys()

    def values(self) -> ValuesView[Any]:
        """The values."""
        return self.data.values()

    def items(self) -> ItemsView[str, Any]:
        """Each name with its value."""
        return self.data.items()

    def __getitem__(self, key: str) -> Any:
        if key not in self.data:
            raise MissingVariable(key, list(self.data))
        return self.data[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.data[key] = value

    def __delitem__(self, key: str) -> None:
        if not self.remove(key):
            raise MissingVariable(key, list(self.data))

    def __contains__(self, key: object) -> bool:
        return key in self.data

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.data.items())

    def __len__(self) -> int:
        return len(self.data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ContextVariables) and self.data == other.data

    def __repr__(self) -> str:
        return f"ContextVariables(data={self.data!r})"


class MissingVariable(KeyError):
    """Its arguments are the name that was wanted, and the names that there are."""

    def __str__(self) -> str:
        wanted, known = self.args
        present = f"These are set: {', '.join(map(str, known))}." if known else "None is set."
        return f"There is no context variable {wanted!r}. {present} Give it a first value in ContextVariables."


_of_group: ContextVar[tuple[Collection[object], ContextVariables] | None] = ContextVar("convo_context", default=None)


@contextmanager
def sharing(context: ContextVariables, members: Collection[Any]) -> Iterator[None]:
    """Give the members this context. Inside the block they keep it, even if another conversation gives them its own."""
    for member in members:
        member.context_variables = context
    token = _of_group.set((members, context))
    try:
        yield
    finally:
        _of_group.reset(token)


def shared_with(agent: object) -> ContextVariables | None:
    group = _of_group.get()
    return group[1] if group and agent in group[0] else None


def context_of(agent: object) -> ContextVariables:
    """An agent's context variables. It has none if a subclass uses that name for something of its own."""
    context = getattr(agent, "context_variables", None)
    return context if isinstance(context, ContextVariables) else ContextVariables()


def as_context(given: Mapping[str, Any] | ContextVariables | None) -> ContextVariables:
    return given if isinstance(given, ContextVariables) else ContextVariables(given)


def check_template(template: str) -> str:
    """`template`, if it is text with `{name}` for each variable."""
    advice = "Write {name} for a context variable, and {{ or }} for a brace."
    if not isinstance(template, str):
        raise TypeError(f"A template is text, not {template!r}. {advice}")
    try:
        names = [name for _, name, _, _ in Formatter().parse(template) if name is not None]
    except ValueError as error:
        raise ValueError(f"The template {template!r} cannot be read: {error}. {advice}") from None
    for name in names:
        if name[:1].isdigit() or not re.fullmatch(r"\w[^\"'\n]*", name):
            raise ValueError(f"The template has {{{name}}}, which names no variable. {advice}")
    return template


def fill_template(template: str, context: ContextVariables) -> str:
    """Each value goes in as text, and braces in it are not read again."""
    return template.format_map(context)
