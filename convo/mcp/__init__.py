"""AG2's way to use an MCP server, through a session that the program opens. See also `convo.tools.MCPServer`."""

from convo.mcp.mcp_client import create_toolkit

__all__ = ["create_toolkit"]
