"""A real MCP server. With no argument it speaks over stdio; with `http PORT`, on loopback, and prints its port."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("sample", log_level="ERROR")
calls = []
arrivals = []


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def count() -> int:
    """How often this process has been asked."""
    calls.append(None)
    return len(calls)


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def folder() -> str:
    return str(Path.cwd())


@server.tool()
def refuse() -> str:
    raise ToolError("the shelf is empty")


@server.tool()
async def hang() -> str:
    await asyncio.sleep(600)


@server.tool()
async def meet() -> str:
    """Returns only once two calls are here together."""
    arrivals.append(None)
    while len(arrivals) < 2:
        await asyncio.sleep(0.01)
    return "met"


@server.tool()
def crash() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(1)


@server.tool()
def spawn() -> int:
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"], stdin=subprocess.DEVNULL).pid


@server.tool()
def picture():
    return ["A dot.", Image(data=b"not really a picture", format="png")]


def guarded(app):
    async def check(scope, receive, send):
        if scope["type"] != "http" or (b"authorization", f"Bearer {os.environ['TOKEN']}".encode()) in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 401, "headers": []})
        return await send({"type": "http.response.body"})

    return check


if sys.argv[1:2] == ["http"]:
    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded(server.streamable_http_app()), log_level="error")).run([listener])
else:
    server.run()
