"""`MCPServer`: the tools of a Model Context Protocol server, for agents."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from convo.runtime._copying import SharedByCopies
from convo.runtime._drive import run_async, run_blocking, run_sync
from convo.runtime._errors import ConfigError, MisuseError
from convo.runtime._imports import require
from convo.runtime._secrets import remember_secret
from convo.tools._mcp_tool import MCPTool, valid_tool_names
from convo.tools._tool import Tool, ToolAgent

if TYPE_CHECKING:
    from mcp import types

    from convo.tools._mcp_session import Session, Transport

StrPath = str | os.PathLike[str]


class MCPServer(SharedByCopies):
    """A server that convo starts (`command`), or one that it reaches over Streamable HTTP (`url`).

    Use it in `with` or `async with`. Otherwise it connects on first use, and stays until `close()` or the exit.

    It needs the `mcp` extra, and works in sync chats, async chats and notebooks. All calls share one session, and may
    run side by side. Structured content is sent to the model after any text, unless the text holds the same data.

    Closing ends a server that convo started, and every process that the server started. So does the end of your
    program, unless a signal that it does not handle kills it. The server then only sees its input close. A server that
    does not start raises a `ConnectionError` that is also a `ConvoError`.

    Args:
        command: The program to run, with no shell.
        args: Its arguments.
        env: Variables to give it. Of your own it gets only HOME, LOGNAME, PATH, SHELL, TERM and USER.
        cwd: The folder to run it in.
        url: The address of a running server.
        headers: Sent with every request to `url`.
        timeout: The seconds that each call may take, or None for no limit.
        start_timeout: The seconds that the server may take to start and to list its tools.

    Raises:
        ConfigError: If there is not exactly one of `command` and `url`, or another argument is invalid.

    Example:
        ```python
        with MCPServer("python", ["server.py"]) as server:
            server.register(caller=assistant, executor=user)
            user.initiate_chat(assistant, message="Hello")
        ```
    """

    def __init__(
        self,
        command: StrPath | None = None,
        args: Sequence[StrPath] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = 60,
        start_timeout: float = 60,
    ) -> None:
        require("mcp", extra="mcp", purpose="MCPServer")
        if start_timeout <= 0 or (timeout is not None and timeout <= 0):
            raise ConfigError("timeout and start_timeout must be numbers of seconds above 0.")
        if isinstance(command, str) and command.startswith(("http://", "https://")):
            raise ConfigError("The first argument is a command. Pass an address as url=...")
        if command and not (url or headers):
            self._new_transport = _stdio_factory(command, args, env or {}, cwd)
        elif url and not (command or args or env or cwd):
            self._new_transport = _http_factory(url, headers or {})
        else:
            raise ConfigError("An MCP server takes either a command (with args, env, cwd) or a url (with headers).")
        _remember_secrets(env or headers or {})
        self._timeout = timeout
        self._start_timeout = start_timeout
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._closed = False

    def __enter__(self) -> Self:
        return run_sync(self._open())

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await run_async(self._open())

    async def __aexit__(self, *_: object) -> None:
        await self.a_close()

    def tools(self, names: Iterable[str] | None = None, *, prefix: str = "") -> list[Tool]:
        """Return the tools that the server has now, connecting first if need be.

        Every page of the server's list is read, and read afresh if the server says that its list may change.

        In the name that the model sees, any character but a letter, a digit, "_" or "-" becomes "_". A name that would
        then be the same as another, or longer than 64 characters, ends in a checksum.

        Args:
            names: The tools to take, as the server names them. The default is all.
            prefix: Put before each name, to keep the tools of two servers apart.

        Raises:
            ConfigError: If the server has no tool of one of these names.
            ConnectionError: If the server does not start or cannot be reached.
        """
        listed = {tool.name: tool for tool in self._live_session().tools()}
        chosen = dict.fromkeys(listed if names is None else [names] if isinstance(names, str) else names)
        if missing := [name for name in chosen if name not in listed]:
            raise ConfigError(f"The MCP server has no tool {missing[0]!r}. It has: {', '.join(listed) or 'none'}.")
        valid = valid_tool_names(list(listed), prefix)
        return [_ServerTool(self, listed[name], valid[name]) for name in chosen]

    def register(
        self, *, caller: ToolAgent, executor: ToolAgent, names: Iterable[str] | None = None, prefix: str = ""
    ) -> None:
        """Offer the server's tools to one agent's model, and have another agent run them.

        The agents keep these tools until you call it again, which adds new tools and takes away those that are gone.

        Args:
            caller: The agent whose model may call the tools.
            executor: The agent that runs them.
            names: The tools to take, as the server names them. The default is all.
            prefix: Put before each name, to keep the tools of two servers apart.

        Raises:
            ConfigError: If a name is unknown, or `executor` already has another tool of that name.
        """
        tools = self.tools(names, prefix=prefix)
        for tool in tools:
            if not self._may_replace(executor.function_map.get(tool.name)):
                raise ConfigError(f"{executor.name} already has a tool named {tool.name}. Give this server a prefix.")
        self._withdraw_dropped(caller, executor)
        for tool in tools:
            caller.register_for_llm()(tool)
            executor.function_map.pop(tool.name, None)
            executor.register_for_execution()(tool)

    def close(self) -> None:
        """End the session, and stop the server if convo started it. Its tools then fail."""
        run_sync(self._close())

    async def a_close(self) -> None:
        """The async form of `close`."""
        await run_async(self._close())

    async def _open(self) -> Self:
        self._closed = False
        try:
            await run_blocking(self._live_session().listing.result)
        except BaseException:
            await self._close()
            raise
        return self

    async def _close(self) -> None:
        with self._lock:
            self._closed, session = True, self._session
        if session is not None:
            session.stop()
            await run_blocking(session.ended.result)

    def _live_session(self) -> "Session":
        from convo.tools._mcp_session import Session

        with self._lock:
            if self._closed:
                raise MisuseError("This MCP server is closed. Use its tools inside its `with` block.")
            if self._session is None or self._session.is_over:
                self._session = Session(self._new_transport(), self._start_timeout)
            return self._session

    def _withdraw_dropped(self, caller: Any, executor: ToolAgent) -> None:
        listed = {tool.name for tool in self._live_session().last_listed}
        for name, held in list(executor.function_map.items()):
            if isinstance(held, _ServerTool) and held._server is self and held._listed_name not in listed:
                del executor.function_map[name]
                with suppress(MisuseError):  # this caller was never offered it
                    caller.update_tool_signature(name, is_remove=True)

    def _may_replace(self, held: object) -> bool:
        """Whether `held` is nothing, this server's own tool, or a closed server's, as when a notebook cell is rerun."""
        return held is None or (isinstance(held, _ServerTool) and (held._server is self or held._server._closed))


class _ServerTool(MCPTool):
    def __init__(self, server: MCPServer, listed: "types.Tool", name: str) -> None:
        self._server = server
        super().__init__(listed, name, timeout=server._timeout)

    def __call__(self, /, **arguments: Any) -> Any:
        return run_sync(self._run(arguments))

    async def _send(self, arguments: dict[str, Any]) -> "types.CallToolResult":
        return await self._server._live_session().call(self._listed_name, arguments)


def _stdio_factory(
    command: StrPath, args: Sequence[StrPath], env: Mapping[str, str], cwd: StrPath | None
) -> Callable[[], "Transport"]:
    from convo.tools._mcp_session import StdioTransport

    if isinstance(args, str) or not all(isinstance(each, str | os.PathLike) for each in (command, *args)):
        raise ConfigError('command must be text and args a list of text, as in MCPServer("python", ["server.py"]).')
    folder = Path(cwd or "").expanduser().absolute()  # now, so that a later restart finds the same files
    if not folder.is_dir():
        raise ConfigError(f"cwd must be a folder, and there is none at {folder}.")
    return partial(
        StdioTransport, os.fspath(command), [os.fspath(each) for each in args], _all_text(env, "env"), folder
    )


def _http_factory(url: str, headers: Mapping[str, str]) -> Callable[[], "Transport"]:
    from convo.tools._mcp_session import HttpTransport

    if not re.match(r"(?i)https?://[^\s/]", url):
        raise ConfigError("url must start with http:// or https://.")
    trimmed = {name: value.strip() for name, value in _all_text(headers, "headers").items()}
    for name, value in trimmed.items():
        if not (value.isascii() and value.isprintable()):  # the HTTP client's own error would quote it
            raise ConfigError(f"The header {name} holds a character that no header may have. Copy it again.")
    return partial(HttpTransport, url, trimmed)


def _all_text(values: Mapping[str, str], what: str) -> dict[str, str]:
    for name, value in values.items():
        if not isinstance(value, str):
            raise ConfigError(f"{what}[{name!r}] must be text, not {type(value).__name__}.")
    return dict(values)


def _remember_secrets(values: Mapping[str, str]) -> None:
    from convo.coding._environment import is_secret

    for name, value in values.items():
        if is_secret(name, value):
            remember_secret(value.strip().rpartition(" ")[2])  # without a scheme such as Bearer
