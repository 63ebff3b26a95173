"""Adds to a task what a model would otherwise have to guess about the files that it names."""

import re
from pathlib import Path

_DATA_FILE = re.compile(r"[\w./\\-]+\.(?:csv|tsv|txt|jsonl?|log|md|xml|ya?ml)\b", re.IGNORECASE)
_MOST_FILES = 5
_PREVIEW_LINES = 3
_PREVIEW_CHARACTERS = 300


def with_file_notes(task: str, work_dir: Path) -> str:
    """The task, with each such file named as code will see it, and followed by its first lines."""
    folder = work_dir.resolve()
    files: dict[str, Path] = {}

    def as_code_sees_it(found: re.Match[str]) -> str:
        for path in ((folder / found[0]).resolve(), Path(found[0]).resolve()):
            if path.is_relative_to(folder) and path.is_file():
                name = path.relative_to(folder).as_posix()
                files[name] = path
                return name
        return found[0]

    task = _DATA_FILE.sub(as_code_sees_it, task)
    notes = [f"{name} starts with:\n{_first_lines(path)}" for name, path in list(files.items())[:_MOST_FILES]]
    return "\n\n".join([task, *notes])


def _first_lines(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return "\n".join(file.read(_PREVIEW_CHARACTERS).splitlines()[:_PREVIEW_LINES])
