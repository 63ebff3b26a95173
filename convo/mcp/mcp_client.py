"""`create_toolkit`: the tools and resources of an open MCP session, as a `Toolkit`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convo.mcp._connection import Connection
from convo.mcp._resources import ResultSaved, resource_tools
from convo.runtime._imports import lazy_exports, require
from convo.tools._mcp_tool import MCPTool, valid_tool_names
from convo.tools._tool import Tool
from convo.tools.toolkit import Toolkit

if TYPE_CHECKING:
    from mcp import Client, ClientSession, types

__all__ = ["ResultSaved", "create_toolkit"]


async def create_toolkit(
    session: "ClientSession | Client",
    *,
    use_mcp_tools: bool = True,
    use_mcp_resources: bool = True,
    resource_download_folder: str | os.PathLike[str] | None = None,
) -> Toolkit:
    """Make a toolkit of what an MCP server has now. Its tools are async, and work while the session is open.

    Names and results are as for `MCPServer`. The tools have no time limit, and need the session's event loop to be
    running. A sync chat that is started from that loop blocks it, so each call fails after 10 seconds and says why.

    Args:
        session: An `mcp.ClientSession` that has been initialized, or an open `mcp.Client`.
        use_mcp_tools: Whether to take the server's tools.
        use_mcp_resources: Whether to add tools that take a `uri` and read it: one named after each resource template,
            and `read_resource`, which lists the first 100 resources that have a fixed address.
        resource_download_folder: If given, a resource is saved there, and the model is told the file's path.

    Raises:
        TypeError: If `session` is something else.
        ValueError: If it has not been initialized.

    Example:
        ```python
        async with stdio_client(program) as (read, write), ClientSession(read, write) as session:
            await session.initialize()
            toolkit = await create_toolkit(session)
            toolkit.register_for_llm(assistant)
            toolkit.register_for_execution(user)
            await user.a_initiate_chat(assistant, message="Hello")
        ```
    """
    require("mcp", extra="mcp", purpose="create_toolkit")
    connection = Connection(session)
    tools: list[Tool] = []
    if use_mcp_tools:
        listed = await connection.listed("tools")
        names = valid_tool_names([each.name for each in listed])
        tools += [_SessionTool(connection, each, names[each.name]) for each in listed]
    if use_mcp_resources:
        folder = None if resource_download_folder is None else Path(resource_download_folder).expanduser().absolute()
        tools += await resource_tools(connection, folder, taken={each.name for each in tools})
    return Toolkit(tools)


class _SessionTool(MCPTool):
    def __init__(self, connection: Connection, listed: "types.Tool", name: str) -> None:
        self._connection = connection
        super().__init__(listed, name)

    async def _send(self, arguments: dict[str, Any]) -> "types.CallToolResult":
        result: types.CallToolResult = await self._connection.request("call_tool", self._listed_name, arguments)
        return result


__getattr__ = lazy_exports(__name__, {})  # for the names that are left out
