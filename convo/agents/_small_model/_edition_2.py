"""How editions 1 and 2 of the compact prompt treat files. Runs that began with them replay only if this stays as it is.

Both record the opening message with its notes, so the wording of the notes is free to change.
"""

import re
from pathlib import Path

from convo.agents._small_model._steps import COMPUTING, READING_A_FILE, READING_JSON, noted, request_for_step
from convo.coding._file_notes import with_brief_file_notes
from convo.runtime._messages import MessageDict

_DATA_FILE = re.compile(r"(?<![\w./\\-])[\w./\\-]+\.(?:csv|tsv|txt|jsonl?|log)\b", re.IGNORECASE | re.ASCII)


def second_edition_request(turns: list[MessageDict]) -> list[MessageDict]:
    return request_for_step(turns, _example_for, _without_notes)


async def with_opening_noted(turns: list[MessageDict], work_dir: Path | None) -> list[MessageDict]:
    if turns and isinstance(turns[0].get("content"), str) and work_dir:
        return [await noted(turns[0], _with_notes, work_dir), *turns[1:]]
    return turns


def _with_notes(task: str, work_dir: Path) -> str:
    """`convo run` may have added its own."""
    return with_brief_file_notes(task, work_dir) if _without_notes(task) == task else task


def _without_notes(task: str) -> str:
    first, *paragraphs = task.split("\n\n")
    return "\n\n".join([first, *(each for each in paragraphs if not _DATA_FILE.match(each))])


def _example_for(task: str) -> tuple[str, str]:
    if "holds a list of objects" in task:
        return READING_JSON
    return READING_A_FILE if _DATA_FILE.search(task) else COMPUTING
