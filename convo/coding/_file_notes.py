"""Adds to a task what a model would otherwise have to guess about the files that it names.

There are two forms. Full notes say all that was found and done, for a capable model and for the person who reads along.
Brief notes are for a very small model, which does best if it hears of nothing but one clean file.
"""

import re
from pathlib import Path

from convo.coding._clean_copies import save_copy
from convo.coding._file_contents import Contents, Part, examine
from convo.coding._named_files import named_files
from convo.documents._clean_table import CleanTable
from convo.runtime._secrets import redact
from convo.runtime._text import encodable

KEEP_ONLY = "The task mentions rows whose"
SKIP_EMPTY = "Skip rows with an empty"

_EXCLUDING = re.compile(
    r"\b(?:not|except|excluding|without|other|besides|outside|than|share|percent\w*)\b", re.IGNORECASE
)
_HEADING = "\n\nNotes on the files, added by convo:\n\n"
_MOST_FILES = 5
_MOST_REMARKS = 20


def files_outside(task: str, work_dir: Path) -> list[str]:
    """The data files that the task names and that exist, but not in the work folder."""
    return list(dict.fromkeys(task[each.start : each.end] for each in named_files(task, work_dir) if not each.name))


def with_file_notes(task: str, work_dir: Path) -> str:
    """The task, with each data file named as code will see it, and then full notes."""
    task = without_file_notes(task)
    notes = [_full_note(name, contents) for name, contents in _examine_all(task, work_dir).items()]
    return _renamed(task, work_dir, {}) + (_HEADING + _fit_to_send(notes) if notes else "")


def with_brief_file_notes(task: str, work_dir: Path) -> str:
    """The task, with each messy file's clean copy named in its place, and then brief notes."""
    task = without_file_notes(task)
    parts = {name: _likeliest_part(each, task) for name, each in _examine_all(task, work_dir).items()}
    copies = {name: part.path for name, part in parts.items() if part.path}
    task = _renamed(task, work_dir, copies)
    if len(parts) == 1 and (table := next(iter(parts.values())).table):
        task = _spelled_as_in(task, table)
    notes = [_brief_note(part.path or name, part, task) for name, part in parts.items()]
    return task + ("\n\n" + _fit_to_send(notes) if notes else "")


def without_file_notes(task: str) -> str:
    """The task as it was before `with_file_notes`, but for the names of its files."""
    return task.partition(_HEADING)[0]


def _renamed(task: str, work_dir: Path, copies: dict[str, str]) -> str:
    for start, end, name in reversed(list(named_files(task, work_dir))):
        if name:
            task = task[:start] + copies.get(name, name) + task[end:]
    return task


def _examine_all(task: str, work_dir: Path) -> dict[str, Contents]:
    folder = work_dir.resolve()
    names = list(dict.fromkeys(each.name for each in named_files(task, folder) if each.name))
    return {name: _with_copies_saved(examine(folder / name), Path(name), folder) for name in names[:_MOST_FILES]}


def _with_copies_saved(contents: Contents, name: Path, folder: Path) -> Contents:
    suffix = ".csv" if contents.is_table else name.suffix
    try:
        parts = [
            part._replace(path=save_copy(part.copy, f"{name.stem} {part.sheet}", suffix, folder)) if part.copy else part
            for part in contents.parts
        ]
    except OSError as error:
        problem = f"{contents.original}, and a clean copy of it could not be saved: {error.strerror or error}."
        return Contents([Part(problem + contents.opening)])
    return contents._replace(parts=parts)


def _full_note(name: str, contents: Contents) -> str:
    if not (first := contents.parts[0]).path:
        return "\n".join([f"{name} {first.description}", *_remarks(first)])
    form = "plain CSV in UTF-8" if contents.is_table else "in UTF-8"
    copies = "copy" if len(contents.parts) == 1 else "copies"
    lines = [f"{name} {contents.original}. To read its data, use the clean {copies}, {form}:"]
    for part in contents.parts:
        lines += [f"{part.path}{f' ({part.source})' if part.source else ''} {part.description}", *_remarks(part)]
    return "\n".join([*lines, *contents.omitted])


def _remarks(part: Part) -> list[str]:
    remarks = [*part.table.ambiguous.values(), *part.table.notes] if part.table else []
    if len(remarks) > _MOST_REMARKS:
        remarks[_MOST_REMARKS:] = [f"There are {len(remarks) - _MOST_REMARKS} more such remarks."]
    return [f"- {remark}" for remark in remarks]


def _brief_note(path: str, part: Part, task: str) -> str:
    sentences = [path, part.description]
    if table := part.table:
        if label := _label_in(task, table):
            sentences.append(f"{KEEP_ONLY} {table.labels[label]} is {label}.")
        if gaps := [name for name in table.with_gaps if _names(task, name)]:
            sentences.append(f"{SKIP_EMPTY} {gaps[0]}.")
        sentences += [doubt for name, doubt in table.ambiguous.items() if _names(task, name)]
    return " ".join(sentences)


def _label_in(task: str, table: CleanTable) -> str | None:
    """The one text from the table's cells by which the task picks rows, as in "the amount for Oslo"."""
    plain_words = " ".join([*table.names, "total sum average all each the"])
    named = [each for each in table.labels if len(each) > 2 and _names(task, each) and not _names(plain_words, each)]
    if len(named) != 1 or _EXCLUDING.search(task):
        return None
    [label] = named
    before = rf"(?:for|in|of|at|from|by|on|to|is|are|with|have|has|{re.escape(table.labels[label])})"
    return label if re.search(rf"\b{before} (?:the )?[\"']?{re.escape(label)}", task, re.IGNORECASE) else None


def _spelled_as_in(task: str, table: CleanTable) -> str:
    """A small model takes a column's name from the question, in whatever case it has there."""
    for name in filter(None, [*table.names, _label_in(task, table)]):
        if len(name) > 1:
            task = _mention(name).sub(name.replace("\\", r"\\"), task)
    return task


def _likeliest_part(contents: Contents, task: str) -> Part:
    """Of a workbook's sheets, the one that the task names, or else the first with most of the columns that it names."""

    def fit(part: Part) -> tuple[bool, int, bool]:
        columns = part.table.names if part.table else []
        return _names(task, part.sheet), sum(_names(task, column) for column in columns), part.is_combined

    return max(contents.parts, key=fit)


def _names(task: str, name: str) -> bool:
    return bool(name) and name.lower() in task.lower() and _mention(name).search(task) is not None


def _mention(name: str) -> re.Pattern[str]:
    """As a word of its own, and not as a part of a file's name."""
    return re.compile(rf"(?<![a-z\d_/.-]){re.escape(name)}(?![a-z\d_/-]|\.[a-z])", re.IGNORECASE)


def _fit_to_send(notes: list[str]) -> str:
    return encodable(redact("\n\n".join(notes)))
