"""Tools with which a model reads an MCP server's resources."""

import base64
import mimetypes
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from convo.mcp._connection import Connection
from convo.runtime._drive import run_blocking
from convo.tools._mcp_tool import block_text, description_of, valid_tool_names, with_checksum
from convo.tools._tool import Tool

_MOST_LISTED = 100


@dataclass(frozen=True)
class ResultSaved:
    """What reading a resource returns when there is a download folder: an `explanation`, and the `file_path`."""

    explanation: str
    file_path: Path


async def resource_tools(connection: Connection, folder: Path | None, taken: set[str]) -> list[Tool]:
    """One tool for each template, and one for all fixed resources, of which a server may have thousands."""

    async def read(uri: str) -> str | ResultSaved:
        contents = (await connection.request("read_resource", uri)).contents
        if folder is None:
            return "\n".join(map(block_text, contents))
        return await run_blocking(partial(_save, uri, contents, folder))

    offers = [
        (each.name, description_of(each), f"The address to read. Fill in this template: {each.uri_template}")
        for each in await connection.listed("resource_templates")
    ]
    if fixed := await connection.listed("resources"):
        offers.append(("read_resource", "Read one of the server's resources.", _catalogue(fixed)))
    names = valid_tool_names([name for name, _, _ in offers])
    tools = []
    for name, description, about_uri in offers:
        unique = with_checksum(names[name], about_uri) if names[name] in taken else names[name]
        taken = taken | {unique}
        properties = {"uri": {"type": "string", "description": about_uri}}
        parameters = {"type": "object", "properties": properties, "required": ["uri"]}
        tools.append(Tool(read, name=unique, description=description, parameters=parameters))
    return tools


def _catalogue(resources: list[Any]) -> str:
    lines = [f"{each.uri}: {description_of(each)}" for each in resources[:_MOST_LISTED]]
    more = [f"There are {len(resources) - len(lines)} more."] if len(resources) > len(lines) else []
    return "\n".join(["The address to read. The server has these:", *lines, *more])


def _save(uri: str, contents: list[Any], folder: Path) -> ResultSaved:
    """The model chose the address, so only its plain characters go into the file's name."""
    if not contents:
        raise ValueError(f"{uri} is empty, so nothing was saved.")
    folder.mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"[^A-Za-z0-9]+", "_", uri.rpartition("://")[2]).strip("_") or "resource"
    paths = []
    for number, part in enumerate(contents):
        suffix = mimetypes.guess_extension((part.mime_type or "").partition(";")[0]) or ""
        paths.append(folder / (with_checksum(stem, f"{uri} {number}") + suffix))
        paths[-1].write_bytes(part.text.encode() if hasattr(part, "text") else base64.b64decode(part.blob))
    return ResultSaved(f"{uri} was saved as {', '.join(map(str, paths))}.", paths[0])
