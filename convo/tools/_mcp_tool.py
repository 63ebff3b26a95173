"""A tool of an MCP server, as a model sees it: its name, its schema and its results."""

import json
import re
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from convo.runtime._drive import run_sync
from convo.tools._tool import Tool

if TYPE_CHECKING:
    from mcp import types

    from convo.tools._mcp_session import Session

_LONGEST_NAME = 64


class ToolServer(Protocol):
    """What a tool needs from the `MCPServer` that listed it."""

    _closed: bool

    @property
    def _timeout(self) -> float | None: ...

    def _live_session(self) -> "Session": ...


class MCPTool(Tool):
    def __init__(self, server: ToolServer, listed: "types.Tool", name: str) -> None:
        self._server = server
        self._listed_name = listed.name
        super().__init__(
            self._call,
            name=name,
            description=listed.description or listed.title or listed.name,
            parameters={"type": "object", "properties": {}} | listed.input_schema,  # OpenAI insists on both
            timeout=server._timeout,
        )

    def __call__(self, /, **arguments: Any) -> Any:
        return run_sync(self._run(arguments))

    async def _call(self, /, **arguments: Any) -> str:
        result = await self._server._live_session().call(self._listed_name, arguments)
        text = "\n".join(map(_block_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise RuntimeError(text or f"{self._listed_name} failed, and did not say why.")
        return text


def legal_names(names: Sequence[str], prefix: str) -> dict[str, str]:
    """For each name, one that models accept. It depends on no order, so it is the same in every run."""
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", prefix + name) for name in names}
    all_plain = list(plain.values())

    def distinct(name: str) -> str:
        wanted = plain[name]
        if 0 < len(wanted) <= _LONGEST_NAME and (wanted == prefix + name or all_plain.count(wanted) == 1):
            return wanted
        suffix = f"_{zlib.crc32(name.encode()):08x}"
        return wanted[: _LONGEST_NAME - len(suffix)] + suffix

    return {name: distinct(name) for name in names}


def _block_text(block: Any) -> str:
    """A tool message holds text alone, so anything else is only named."""
    item = getattr(block, "resource", block)
    if (text := getattr(item, "text", None)) is not None:
        return str(text)
    details = (getattr(item, field, None) for field in ("name", "uri", "mime_type"))
    return f"[{block.type}, not shown: {', '.join(str(detail) for detail in details if detail)}]"
