"""Tools that list, read and write the files of one folder."""

import stat

from convo.runtime._limits import MB
from convo.tools._tool import Tool
from convo.tools.builtin._folder import Folder, StrPath
from convo.tools.builtin._sizes import check_limits, fitting, part


def file_tools(folder: StrPath, *, read_only: bool = False, max_bytes: int = 50 * MB) -> list[Tool]:
    """`list_files`, `read_file` and, unless `read_only`, `write_file`. None of them can leave `folder`.

    `read_file` reads text, and gives the text of PDF, Word and PowerPoint files. Config lists, `.env` files,
    credentials, caches and journals are hidden.

    Args:
        folder: The top folder. Unless `read_only`, it is made if it is missing.
        read_only: Whether to leave out `write_file`.
        max_bytes: The largest file to read.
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
        if files.holds_document(path):  # a model that has read its text may take it for a text file
            raise FileExistsError(f"{path} is a PDF, Office or ZIP file, which text would destroy. Use another name.")
        data = content.encode(errors="replace")
        files.write(path, data)
        return f"Wrote {len(data)} bytes to {path}."

    readers = [Tool(list_files, idempotent=True), Tool(read_file, idempotent=True)]
    return readers if read_only else [*readers, Tool(write_file)]
