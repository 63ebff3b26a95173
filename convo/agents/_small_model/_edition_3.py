"""The current edition of the compact prompt, whose example follows the notes on the task's files."""

import re
from pathlib import Path

from convo.agents._small_model._steps import (
    COMPUTING,
    READING_A_FILE,
    READING_JSON,
    Example,
    noted,
    place_of_task,
    request_for_step,
)
from convo.coding._clean_copies import COPIES_FOLDER
from convo.coding._file_contents import LIST_OF_OBJECTS
from convo.coding._file_notes import KEEP_ONLY, SKIP_EMPTY, with_brief_file_notes, without_file_notes
from convo.coding._named_files import names_a_data_file
from convo.runtime._messages import MessageDict

_COLUMN_IN_CAPITALS = re.compile(r" has the columns [^a-z\n]*[A-Z]{2}[^a-z\n]*\.")
_PET_COLUMN = re.compile(r"\b(?:name|kind|weight)\b")


async def third_edition_request(turns: list[MessageDict], work_dir: Path | None) -> list[MessageDict]:
    place = place_of_task(turns)
    if place is None or not isinstance(task := turns[place]["content"], str):
        return request_for_step(turns, _example_for, str)
    if work_dir:
        turns[place] = await noted(turns[place], with_brief_file_notes, work_dir)
    return request_for_step(turns, _example_for, lambda _: without_file_notes(task))


def _example_for(task: str) -> Example:

    if LIST_OF_OBJECTS in task:
        return READING_JSON
    return _reading_a_table(task) if names_a_data_file(task) else COMPUTING


def _reading_a_table(task: str) -> Example:
    """`READING_A_FILE`, with whatever the task's note has: a condition, empty cells, a clean copy, capitals."""

    question, code = READING_A_FILE
    conditions = []
    if KEEP_ONLY in task:
        question = question.replace("weight in", "weight of the kind dog in") + f" {KEEP_ONLY} kind is dog."
        conditions.append('row["kind"] == "dog"')
    if SKIP_EMPTY in task:
        question += f" {SKIP_EMPTY} weight."
        conditions.append('row["weight"]')
    if conditions:
        code = code.replace(
            "list(csv.DictReader(file))", f"[row for row in csv.DictReader(file) if {' and '.join(conditions)}]"
        )
    if f"{COPIES_FOLDER}/" in task:
        question, code = (text.replace("pets.csv", f"{COPIES_FOLDER}/pets.csv") for text in (question, code))
    if _COLUMN_IN_CAPITALS.search(task):  # or the model writes the names in lower case all the same
        question, code = (_PET_COLUMN.sub(lambda name: name[0].upper(), text) for text in (question, code))
    return question, code
