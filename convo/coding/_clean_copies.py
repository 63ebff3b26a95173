"""Where the clean copy of a messy file goes: one hidden folder in the work folder, in which nothing is overwritten."""

import hashlib
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from convo.coding._files import read_file, write_file

COPIES_FOLDER = ".clean"

_GIT_IGNORE = b"# Clean copies that convo made of data files. This folder can be deleted.\n*\n"
_LONGEST_STEM = 60


def save_copy(data: bytes, stem: str, suffix: str, work_dir: Path) -> str:
    """The path, from the resolved `work_dir`, of a file that holds `data`. Raises `OSError` if there can be none.

    A file that differs is left alone: code may have saved its work there, or a stored run may have been told of it.
    """
    folder = work_dir / COPIES_FOLDER
    with suppress(FileExistsError):
        folder.mkdir()
        write_file(_GIT_IGNORE, folder / ".gitignore")
    stem, digest = _easy_to_type(stem), hashlib.sha256(data).hexdigest()
    for name in (stem + suffix, f"{stem}-{digest[:4]}{suffix}", f"{stem}-{digest[:16]}{suffix}"):
        try:
            if read_file(folder / name, len(data) + 1) != data:
                continue
        except FileNotFoundError:
            write_file(data, folder / name)
        except OSError:  # a link, a folder or a FIFO
            continue
        return f"{COPIES_FOLDER}/{name}"
    raise OSError(f"something else is in the way in {COPIES_FOLDER}")


def _easy_to_type(stem: str) -> str:
    """A small model has to repeat the name exactly."""
    letters = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[A-Za-z0-9]+", letters))[:_LONGEST_STEM] or "data"
