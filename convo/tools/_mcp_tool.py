"""What an MCP server lists and returns, in the form that a model takes. It does not matter who owns the connection."""

import json
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from convo.tools._tool import Tool

if TYPE_CHECKING:
    from mcp import types

_LONGEST_NAME = 64


class MCPTool(Tool, ABC):
    """One of a server's tools. A subclass says how a call reaches the server."""

    def __init__(self, listed: "types.Tool", name: str, timeout: float | None = None) -> None:
        self._listed_name = listed.name
        super().__init__(
            self._call,
            name=name,
            description=description_of(listed),
            parameters={"type": "object", "properties": {}} | listed.input_schema,  # OpenAI insists on both
            timeout=timeout,
        )

    @abstractmethod
    async def _send(self, arguments: dict[str, Any]) -> "types.CallToolResult": ...

    async def _call(self, /, **arguments: Any) -> str:
        result = await self._send(arguments)
        texts, data = [block_text(block) for block in result.content], result.structured_content
        if data is not None and not (any(texts) and _says_the_same(texts, data)):
            texts = [*filter(None, texts), json.dumps(data, ensure_ascii=False)]
        text = "\n".join(texts)
        if result.is_error:
            raise RuntimeError(text or f"{self._listed_name} failed, and did not say why.")
        return text


async def all_pages(list_page: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    """Everything that one of a session's `list_` methods gives. `field` is where each page holds its items."""
    from mcp import types

    items: dict[Any, Any] = {}
    seen: set[str | None] = set()
    cursor = None
    while cursor not in seen:  # the last page leads back to None, and a faulty server's to an earlier cursor
        seen.add(cursor)
        page = await list_page(params=types.PaginatedRequestParams(cursor=cursor))
        for item in getattr(page, field):
            items[getattr(item, "uri", None) or getattr(item, "uri_template", item.name)] = item
        cursor = page.next_cursor or None
    return list(items.values())


def description_of(listed: Any) -> str:
    return str(listed.description or listed.title or listed.name)


def valid_tool_names(names: Sequence[str], prefix: str = "") -> dict[str, str]:
    """Map each name to one that models accept. The result does not depend on order, so every run gets the same."""
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", prefix + name) for name in names}
    all_plain = list(plain.values())

    def distinct(name: str) -> str:
        wanted = plain[name]
        if 0 < len(wanted) <= _LONGEST_NAME and (wanted == prefix + name or all_plain.count(wanted) == 1):
            return wanted
        return with_checksum(wanted, name)

    return {name: distinct(name) for name in names}


def with_checksum(name: str, identity: str) -> str:
    """`name`, cut to fit, with an ending that tells it from another of a different `identity`."""
    suffix = f"_{zlib.crc32(identity.encode()):08x}"
    return name[: _LONGEST_NAME - len(suffix)] + suffix


def block_text(block: Any) -> str:
    """The text of a content block or a resource. A tool message holds only text, so anything else is just described."""
    item = getattr(block, "resource", block)
    if (text := getattr(item, "text", None)) is not None:
        return str(text)
    details = (getattr(item, field, None) for field in ("name", "uri", "mime_type"))
    return f"[{getattr(block, 'type', 'resource')}, not shown: {', '.join(str(each) for each in details if each)}]"


def _says_the_same(texts: list[str], data: Any) -> bool:
    """Whether the text only repeats the structured content, as most servers have it do for older clients."""
    if any(_stands_for(text, data) for text in texts):
        return True
    if not isinstance(data, dict) or len(data) != 1:
        return False
    [(key, value)] = data.items()
    if key != "result":  # which is how the SDK wraps a value that is not an object
        return value in texts
    if isinstance(value, list) and len(value) == len(texts) and all(map(_stands_for, texts, value)):
        return True
    return any(_stands_for(text, value) for text in texts)


def _stands_for(text: str, value: Any) -> bool:
    try:
        return bool(text == value or json.loads(text) == value)
    except (ValueError, RecursionError):
        return False
