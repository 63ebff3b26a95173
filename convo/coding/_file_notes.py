"""Adds to a task what a model would otherwise have to guess about the files that it names.

There are two forms. Full notes say all that was found and done, for a capable model and for the person who reads along.
Brief notes are for a very small model, which does best if it hears of nothing but one clean file.

A brief note gives the columns, and up to six doubts and ambiguous values. It says that the encoding is a guess only if
the task or the header has a word outside ASCII that may be misread. It may also give two hints:

- Which column holds the label in a task such as "the amount for Oslo". Not if the label is in several columns, or the
    task has a word such as "not" or "except".
- To skip the empty cells of a column that the task names. Not if the task may be about empty cells.

Of a workbook, a brief note gives one copy, and says which sheets that holds and leaves out. It is of the sheets that
the task names, as in "January and March" or "January to March", if they have the same columns and units. Otherwise it
is the copy with most of the columns that the task names: the combined one, or else the first.

A file's name may hold spaces and any letters. Files that are hidden from code are neither described nor copied. Past
`limits.table_bytes`, a note names that limit, and gives only the first lines of a text file.
"""

import re
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path

from convo.coding._clean_copies import save_copy
from convo.coding._file_contents import Contents, Part, combined_part, examine, other_sheets, source_of
from convo.coding._named_files import may_hold_data, named_files
from convo.documents._clean_table import CleanTable
from convo.documents._dates import month_named
from convo.documents._table_totals import names_a_total
from convo.runtime._secrets import redact
from convo.runtime._text import encodable

KEEP_ONLY = "The task mentions rows whose"
SKIP_EMPTY = "Skip rows with an empty"

# With these, a task may not be about just the rows or the sheets that it names.
_EXCLUDING = re.compile(
    r"n['’]t\b|\b(?:no|not|non|never|neither|nor|cannot|(?:is|are|was|were|do|does|did)nt|except\w*|exclud\w+"
    r"|ignor\w+|omit\w*|skip\w*|without|others?|besides|apart|aside|outside|but|unless|minus|rest|than|before|after"
    r"|since|until|share|percent\w*)\b",
    re.IGNORECASE,
)
_ABOUT_GAPS = re.compile(
    r"n['’]t\b|\b(?:empty|blanks?|missing|gaps?|null|nan|lack\w*|absent|unknown|without|no|not|fill\w*)\b",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]+")
_LINKS = ("for", "in", "of", "at", "from", "by", "on", "to", "is", "are", "with", "have", "has")
_HEADING = "\n\nNotes on the files, added by convo:\n\n"
_MOST_FILES = 5
_MOST_ATTACHED_FILES = 20
_MOST_SHEETS = 12
_MOST_REMARKS = 20
_MOST_BRIEF_REMARKS = 6


def files_outside(task: str, work_dir: Path) -> list[str]:
    """The data files that the task names and that exist, but not in the work folder."""
    return list(dict.fromkeys(task[each.start : each.end] for each in named_files(task, work_dir) if not each.name))


def with_file_notes(task: str, work_dir: Path, attached: Sequence[str] = ()) -> str:
    """The task, with each data file named as code will see it, and then full notes: first on those `attached`."""
    task = without_file_notes(task)
    files = _examine_all(task, work_dir, _first_parts, attached)
    notes = [_full_note(name, contents) for name, contents in files.items()]
    return _renamed(task, work_dir, {}) + (_HEADING + _fit_to_send(notes) if notes else "")


def with_brief_file_notes(task: str, work_dir: Path) -> str:
    """The task, with each messy file's clean copy named in its place, and then brief notes."""
    task = without_file_notes(task)
    files = _examine_all(task, work_dir, lambda parts: [_likeliest_part(parts, task)])
    parts = {name: contents.parts[0] for name, contents in files.items()}
    copies = {name: part.path for name, part in parts.items() if part.path}
    task = _renamed(task, work_dir, copies)
    if len(parts) == 1 and (table := next(iter(parts.values())).table):
        task = _spelled_as_in(task, table)
    notes = [_brief_note(name, contents, task) for name, contents in files.items()]
    return task + ("\n\n" + _fit_to_send(notes) if notes else "")


def without_file_notes(task: str) -> str:
    """The task as it was before `with_file_notes`, but for the names of its files."""
    return task.partition(_HEADING)[0]


def _renamed(task: str, work_dir: Path, copies: dict[str, str]) -> str:
    for start, end, name in reversed(list(named_files(task, work_dir))):
        if name:
            task = task[:start] + copies.get(name, name) + task[end:]
    return task


def _examine_all(
    task: str, work_dir: Path, choose: Callable[[list[Part]], list[Part]], attached: Sequence[str] = ()
) -> dict[str, Contents]:
    """Each data file that is attached or that the task names, with only the parts that are chosen."""
    folder = work_dir.resolve()
    names = list(dict.fromkeys(each.name for each in named_files(task, folder) if each.name))
    data_files = [name for name in attached if may_hold_data(name)][:_MOST_ATTACHED_FILES]
    files = {name: examine(folder / name) for name in dict.fromkeys([*data_files, *names[:_MOST_FILES]])}
    return {name: _with_copies_saved(each, choose(each.parts), Path(name), folder) for name, each in files.items()}


def _first_parts(parts: list[Part]) -> list[Part]:
    return [part for at, part in enumerate(parts) if at < _MOST_SHEETS or len(part.sheets) > 1]


def _with_copies_saved(contents: Contents, chosen: list[Part], name: Path, folder: Path) -> Contents:
    def saved(part: Part) -> Part:
        sheet = "" if len(contents.parts) == 1 else part.sheets[0] if len(part.sheets) == 1 else "combined"
        suffix = ".csv" if contents.is_table else name.suffix
        return part._replace(path=save_copy(part.copy, f"{name.stem} {sheet}", suffix, folder))

    try:
        parts = [saved(part) if part.copy else part for part in chosen]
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
        lines += [f"{part.path}{f' ({source_of(part)})' if part.sheets else ''} {part.description}", *_remarks(part)]
    if others := other_sheets(contents, contents.parts):
        lines.append(f"Sheets with no copy: {others}.")
    return "\n".join(lines)


def _remarks(part: Part) -> list[str]:
    if not (table := part.table):
        return []
    remarks = list(dict.fromkeys([*table.doubts, *table.ambiguous.values(), *table.notes]))
    return [f"- {remark}" for remark in _at_most(_MOST_REMARKS, remarks)]


def _at_most(most: int, remarks: list[str]) -> list[str]:
    more = len(remarks) - most
    return remarks if more <= 0 else [*remarks[:most], f"There are {more} more such remarks."]


def _brief_note(name: str, contents: Contents, task: str) -> str:
    [part] = contents.parts
    sentences = [part.path or name, part.description]
    if len(contents.sheets) > 1:
        others = other_sheets(contents, [part])
        sentences.append(f"It holds {source_of(part)}{f', and leaves out {others}' if others else ''}.")
    if table := part.table:
        if label := _label_in(task, table):
            sentences.append(f"{KEEP_ONLY} {table.labels[label]} is {label}.")
        if (gaps := [name for name in table.with_gaps if _names(task, name)]) and not _ABOUT_GAPS.search(task):
            sentences.append(f"{SKIP_EMPTY} {gaps[0]}.")
        if contents.is_encoding_guessed and _may_be_misspelled(task, table):
            sentences.append("Its encoding was guessed, so letters outside ASCII may be wrong.")
        columns = sorted(table.ambiguous, key=lambda column: not _names(task, column))
        if doubts := [*table.doubts, *(table.ambiguous[column] for column in columns)]:
            sentences += _at_most(_MOST_BRIEF_REMARKS, doubts)
            sentences += ["Lines and rows are numbered as in the original."] if part.path else []
    return " ".join(sentences)


def _may_be_misspelled(task: str, table: CleanTable) -> bool:
    """Whether the task or the header has a word with letters outside ASCII, which the other does not bear out."""
    known = {*_WORD.findall(" ".join([*table.names, *table.labels]).casefold())}
    unmatched = [word for word in _WORD.findall(task) if word.casefold() not in known]
    return not "".join([*unmatched, *(name for name in table.names if not _names(task, name))]).isascii()


def _label_in(task: str, table: CleanTable) -> str | None:
    """The one text from the table's cells by which the task picks rows, as in "the amount for Oslo"."""
    plain_words = {*" ".join(table.names).lower().split(), "total", "sum", "average", "all", "each", "the"}
    named = [
        each
        for each in table.labels
        if len(each) > 2 and _names(task, each) and not plain_words.issuperset(each.lower().split())
    ]
    if len(named) != 1 or not (column := table.labels[named[0]]) or table.is_header_in_doubt or _EXCLUDING.search(task):
        return None
    [label] = named

    def follows(words: str) -> bool:
        return re.search(rf"\b(?:{words}) (?:the )?[\"']?{re.escape(label)}", task, re.IGNORECASE) is not None

    # "from Oslo" is about the column "from", even if Oslo is only in "to".
    if any(follows(re.escape(other)) for other in table.names if other != column):
        return None
    return label if follows("|".join([*_LINKS, re.escape(column)])) else None


def _spelled_as_in(task: str, table: CleanTable) -> str:
    """A small model takes a column's name from the question, in whatever case it has there."""
    for name in filter(None, [*table.names, _label_in(task, table)]):
        if len(name) > 1:
            task = _mention(name).sub(name.replace("\\", r"\\"), task)
    return task


def _likeliest_part(parts: list[Part], task: str) -> Part:
    """Of a workbook's sheets, those that the task names, or else the first with most of the columns that it names."""
    sheets = {part.sheets[0]: part for part in parts if len(part.sheets) == 1}
    named = [sheets[name] for name in _sheets_named(task, list(sheets))]

    def fit(part: Part) -> tuple[int, int]:
        return sum(_names(task, column) for column in (part.table.names if part.table else [])), len(part.sheets)

    return combined_part(named) or max(named or parts, key=fit)


def _sheets_named(task: str, sheets: list[str]) -> list[str]:
    """Those that the task asks for, by name or in a range such as "January to March"."""

    def says(pattern: str) -> bool:
        return re.search(pattern, task, re.IGNORECASE) is not None

    mentioned = {at: re.escape(name) for at, sheet in enumerate(sheets) if (name := _name_of_sheet(task, sheet))}
    excluding = rf"(?:{_EXCLUDING.pattern})(?: \w+){{0,3}} "
    named = {at for at, name in mentioned.items() if not says(excluding + name)}
    for (first, one), (last, other) in combinations(mentioned.items(), 2):
        ends = f"(?:{one}|{other})"
        if named & {first, last} and says(rf"{ends} (?:to|through|until|till|[-–]) {ends}|between {ends} and {ends}"):
            named |= {first, last, *(at for at in range(first, last) if at not in mentioned)}
    return [sheets[at] for at in sorted(named)]


def _name_of_sheet(task: str, sheet: str) -> str | None:
    """What the task calls it, as January for Jan. "The total amount" does not name a sheet that is called Total."""
    if names_a_total(sheet) and not re.search(r"\b(?:sheet|tab)\b", task, re.IGNORECASE):
        return None
    names = [sheet]
    if own := next(filter(month_named, _WORD.findall(sheet)), None):
        # Only words that start alike: "out" is short for October too, in Portuguese.
        words = [word for word in _WORD.findall(task) if word[:3].lower() == own[:3].lower()]
        names += [sheet.replace(own, word) for word in words if month_named(word) == month_named(own)]
    return next((name for name in names if _names(task, name)), None)


def _names(task: str, name: str) -> bool:
    return bool(name) and name.lower() in task.lower() and _mention(name).search(task) is not None


def _mention(name: str) -> re.Pattern[str]:
    """As a word of its own, and not as a part of a file's name."""
    return re.compile(rf"(?<![a-z\d_/.-]){re.escape(name)}(?![a-z\d_/-]|\.[a-z])", re.IGNORECASE)


def _fit_to_send(notes: list[str]) -> str:
    return encodable(redact("\n\n".join(notes)))
