"""A real MCP server with resources, structured results, and a list of tools that changes."""

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent

server = MCPServer("library", log_level="CRITICAL")


@server.tool()
def answer(texts: list[str], data: dict) -> CallToolResult:
    """Returns what it is given."""
    return CallToolResult(content=[TextContent(type="text", text=each) for each in texts], structured_content=data)


@server.tool()
def book(title: str) -> list[str]:
    """The shelves that hold a book."""
    return [f"{title} is on A", "and on B"]


@server.tool()
def unlock() -> str:
    server.add_tool(lambda: "found", name="search")
    server.remove_tool("unlock")
    return "Unlocked."


@server.resource("books://{title}")
def text(title: str) -> str:
    """A book's text."""
    return f"All of {title}"


@server.resource("covers://{title}", name="book", mime_type="image/png")
def cover(title: str) -> bytes:
    return b"\x89PNG"


@server.resource("library://hours")
def hours() -> str:
    """When it is open."""
    return "9 to 5"


server.run()
