"""Adds to a task what a model would otherwise have to guess about the files that it names."""

import csv
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from convo.coding._hidden import hidden_paths

LIST_OF_OBJECTS = "holds a list of objects"

_DATA_FILE = re.compile(r"(?<![\w./\\-])[\w./\\-]+\.(?:csv|tsv|txt|jsonl?|log)\b", re.IGNORECASE | re.ASCII)
_MOST_FILES = 5
_MOST_NAMES = 40
_SAMPLE_BYTES = 1024 * 1024
_LONGEST_LINE = 100


def names_a_data_file(task: str) -> bool:
    return _DATA_FILE.search(task) is not None


def files_outside(task: str, work_dir: Path) -> list[str]:
    """The data files that the task names and that exist, but not in the work folder."""
    folder = work_dir.resolve()
    named = dict.fromkeys(_DATA_FILE.findall(task))
    existing = (name for name in named if os.path.isfile(name))  # noqa: PTH113 - Path's raises on a very long name
    return [name for name in existing if not Path(name).resolve().is_relative_to(folder) and not _is_in(folder, name)]


def _is_in(folder: Path, name: str) -> bool:
    return (path := (folder / name).resolve()).is_relative_to(folder) and path.is_file()


def with_file_notes(task: str, work_dir: Path) -> str:
    """The task, with each data file named as code will see it, and then described."""
    folder = work_dir.resolve()
    files: dict[str, Path] = {}

    def as_code_sees_it(found: re.Match[str]) -> str:
        with suppress(OSError):
            for path in ((folder / found[0]).resolve(), Path(found[0]).resolve()):
                if path.is_relative_to(folder) and path.is_file() and not _is_private(path, folder):
                    files[name := path.relative_to(folder).as_posix()] = path
                    return name
        return found[0]

    task = _DATA_FILE.sub(as_code_sees_it, task)
    new = [name for name in files if f"\n\n{name} " not in task]  # a task may have been through here before
    return "\n\n".join([task, *(f"{name} {_described(files[name])}" for name in new[:_MOST_FILES])])


def without_file_notes(task: str) -> str:
    first, *paragraphs = task.split("\n\n")
    return "\n\n".join([first, *(each for each in paragraphs if not _DATA_FILE.match(each))])


def _is_private(path: Path, folder: Path) -> bool:
    return any(path.is_relative_to(hidden) for hidden in hidden_paths(folder))


def _described(path: Path) -> str:
    """Small models do better with a description than with sample rows, from which they invent filters."""
    with path.open("rb") as file:
        raw = file.read(_SAMPLE_BYTES)
    encoding = json.detect_encoding(raw)
    text, suffix = raw.decode(encoding, "replace"), path.suffix.lower()
    lines = text.splitlines()
    note = f"is plain text, not CSV. Its first lines are {[line[:_LONGEST_LINE] for line in lines[:3]]}."
    if suffix in (".csv", ".tsv") and lines:
        note = _table(lines[0][: _MOST_NAMES * _LONGEST_LINE])
    elif suffix == ".json":
        note = _document(text)
    return note if encoding == "utf-8" else f"{note} Open it with encoding={encoding!r}."


def _table(header: str) -> str:
    delimiter = max(",;\t|", key=header.count)
    columns = next(csv.reader([header], delimiter=delimiter), [])
    note = f"has the columns {', '.join(columns[:_MOST_NAMES])}. Convert numbers with float()."
    return note if delimiter == "," else f"{note} Its delimiter is {delimiter!r}."


def _document(text: str) -> str:
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case [dict(first), *_]:
                return f"{LIST_OF_OBJECTS} with the keys {', '.join(list(first)[:_MOST_NAMES])}."
            case dict(whole):
                return f"holds an object with the keys {', '.join(list(whole)[:_MOST_NAMES])}."
    return f"starts with {text[:_LONGEST_LINE]!r}."
