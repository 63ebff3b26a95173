"""What convo remembers about a work folder from one program to the next.

It is kept in extended attributes, which code under Landlock can neither set nor remove. On a file system that has none,
nothing is remembered.
"""

import os
from contextlib import suppress
from pathlib import Path

from convo.coding._hidden import hidden_paths, named_paths

_HAS_RUN = "user.convo.sandboxed"
_MADE_BY_CODE = "user.convo.made-by-code"


def note_sandboxed_code(work_dir: Path) -> None:
    with suppress(OSError):
        os.setxattr(work_dir, _HAS_RUN, b"")


def has_held_sandboxed_code(work_dir: Path) -> bool:
    with suppress(OSError):
        return _HAS_RUN in os.listxattr(work_dir.expanduser())
    return False


def note_files_made_by_code(work_dir: Path) -> None:
    """Call it when a block ends that began with nothing to hide. A `.cache` or `.env` that it made holds no secret."""
    for path in hidden_paths(work_dir):
        with suppress(OSError):
            os.setxattr(path, _MADE_BY_CODE, _version(path), follow_symlinks=False)


def users_private_paths(work_dir: Path) -> list[Path]:
    """The hidden paths, less those that are as code left them. What this program uses itself is never the code's."""
    hidden = hidden_paths(work_dir)
    named = named_paths() if hidden else []
    return [
        path for path in hidden if not _is_as_code_left_it(path) or any(each.is_relative_to(path) for each in named)
    ]


def _is_as_code_left_it(path: Path) -> bool:
    with suppress(OSError):
        return os.getxattr(path, _MADE_BY_CODE, follow_symlinks=False) == _version(path)
    return False


def _version(path: Path) -> bytes:
    status = path.lstat()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}".encode()
