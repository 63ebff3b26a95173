"""`Toolkit`: tools that are registered together."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from convo.tools._tool import Tool, ToolAgent, as_tool

__all__ = ["Toolkit"]


class Toolkit:
    """Tools that are registered together. It has a length, and looping over it gives the tools.

    Args:
        tools: Tools or functions. A later one replaces an earlier one of the same name.

    Example:
        ```python
        toolkit = Toolkit([add, subtract])
        toolkit.register_for_llm(assistant)
        toolkit.register_for_execution(user)
        ```
    """

    def __init__(self, tools: Iterable[Callable[..., Any]]) -> None:
        if not isinstance(tools, Iterable) or isinstance(tools, str | Mapping):
            raise TypeError(f"A Toolkit takes a list of tools, as in Toolkit([add]), not {type(tools).__name__}.")
        self.toolkit: dict[str, Tool] = {}
        for each in tools:
            self.set_tool(each)

    def __len__(self) -> int:
        return len(self.toolkit)

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.tools)

    def __repr__(self) -> str:
        return f"Toolkit({self.tools!r})"

    @property
    def tools(self) -> list[Tool]:
        """The tools, in a new list."""
        return list(self.toolkit.values())

    def get_tool(self, tool_name: str) -> Tool:
        """The tool called `tool_name`. Raises `ValueError` if there is none."""
        if tool_name not in self.toolkit:
            raise ValueError(f"The toolkit has no tool {tool_name!r}. It has: {', '.join(self.toolkit) or 'none'}.")
        return self.toolkit[tool_name]

    def set_tool(self, tool: Callable[..., Any]) -> None:
        """Add `tool`, in place of any of the same name. Agents that already have the toolkit are not changed."""
        made = tool if isinstance(tool, Tool) else as_tool(tool)
        self.toolkit[made.name] = made

    def remove_tool(self, tool_name: str) -> None:
        """Take out the tool called `tool_name`. Raises `ValueError` if there is none."""
        self.get_tool(tool_name)
        del self.toolkit[tool_name]

    def register_for_llm(self, agent: ToolAgent) -> None:
        """Offer every tool to the model of `agent`."""
        for each in self.tools:
            each.register_for_llm(agent)

    def register_for_execution(self, agent: ToolAgent) -> None:
        """Have `agent` run every tool when a model calls it."""
        for each in self.tools:
            each.register_for_execution(agent)
