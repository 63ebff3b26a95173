"""Tools that list, read and write the files of one folder."""

import stat

from convo.runtime._limits import MB
from convo.tools._tool import Tool
from convo.tools.builtin._folder import Folder, StrPath
from convo.tools.builtin._sizes import check_limits, fitting, part


def file_tools(folder: StrPath, *, read_only: bool = False, max_bytes: int = 50 * MB) -> list[Tool]:
    """`list_files`, `read_file` and, unless `read_only`, `write_file`. None of them can leave `folder`.

    Config lists, `.env` files, credentials, caches and journals are hidden. `max_bytes` is the largest file to read.
    """
    check_limits(max_bytes=max_bytes)
    files = Folder(folder, create=not read_only)

    def list_files(path: str = ".", start: int = 0) -> str:
        """List the files and subfolders of a folder.

        Args:
            path: The folder, relative to the top one.
            start: How many entries to skip, to go on with a list that was cut.
        """
        entries, start = files.entries(path), max(start, 0)
        lines, more = fitting(
            f"{name}/" if stat.S_ISDIR(status.st_mode) else f"{name} ({status.st_size} bytes)"
            for name, status in entries[start:]
        )
        if more:
            end = start + len(lines)
            lines.append(f"[Cut after {end} of {len(entries)} entries. For more, call again with start={end}.]")
        return "\n".join(lines) or "[No entries.]"

    def read_file(path: str, start: int = 0, encoding: str | None = None) -> str:
        """Read a text file.

        Args:
            path: The file, relative to the top folder.
            start: The character to start at, to go on with a text that was cut.
            encoding: Needed only if the file is not Unicode.
        """
        return part(files.read_text(path, encoding, max_bytes), start) or "[The file is empty.]"

    def write_file(path: str, content: str) -> str:
        """Write a text file, replacing any of that name. Missing folders are made.

        Args:
            path: The file, relative to the top folder.
            content: All of its text.
        """
        data = content.encode()
        files.write(path, data)
        return f"Wrote {len(data)} bytes to {path}."

    readers = [Tool(list_files, idempotent=True), Tool(read_file, idempotent=True)]
    return readers if read_only else [*readers, Tool(write_file)]
