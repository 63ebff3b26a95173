"""The assistant's prompt for very small models, which lose their way in a long one.

Such a model copies what it sees. So it gets one example, of the very step that it is to take, as turns rather than
inside the system message; and it never sees its own failed script, which it would only write again. Even a changed word
changes answers: measure the solve rate after any edit, and see `PROMPT_EDITION`.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from convo.agents._script_faults import doubt_about, failure_in
from convo.runtime._code_report import CodeReport, parse_report
from convo.runtime._drive import blocking
from convo.runtime._gate import prompt_edition, recorded_result
from convo.runtime._messages import MessageDict, content_text

Example = tuple[str, str]  # a task, and the reply to it

_SMALL_MODEL_BILLIONS = 2
_SIZE_IN_NAME = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)([bm])(?![a-z0-9])")
_COLUMN_IN_CAPITALS = re.compile(r" has the columns [^a-z\n]*[A-Z]{2}[^a-z\n]*\.")
_PET_COLUMN = re.compile(r"\b(?:name|kind|weight)\b")

WRITE_CODE = (
    "You answer by writing a Python script that prints the result. Use only the standard library. "
    "After you see its output, state the answer and end with TERMINATE."
)
_STATE_ANSWER = "State the answer that the output gives, and end with TERMINATE."
_SIGN_OFF = "Reply with the one word TERMINATE."

# No condition on the rows, or the model invents one for every table.
READING_A_FILE = (
    "What is the lowest weight in pets.csv?\n\n"
    "pets.csv has the columns name, kind, weight. Convert numbers with float().",
    "```python\nimport csv\n\n"
    'with open("pets.csv") as file:\n'
    "    rows = list(csv.DictReader(file))\n"
    'print(min(float(row["weight"]) for row in rows))\n```',
)
# Without this one, the model makes up the contents of a JSON file rather than open it.
READING_JSON = (
    "What is the lowest price in menu.json?\n\nmenu.json holds a list of objects with the keys dish, price.",
    "```python\nimport json\n\n"
    'with open("menu.json") as file:\n'
    "    items = json.load(file)\n"
    'print(min(item["price"] for item in items))\n```',
)
# A search with a helper function, or the model recites numbers from memory instead of computing them.
COMPUTING = (
    "What is the first number whose cube ends in 44?",
    "```python\ndef ends_in_44(n):\n    return n % 100 == 44\n\n"
    "print(next(n for n in range(1000) if ends_in_44(n**3)))\n```",
)
_ANSWERING = ("What is 12 times 12?\nOutput: 144", "The answer is 144. TERMINATE")
_SIGNING_OFF = ("That is all.", "TERMINATE")

_TRY_AGAIN = "\n\n{failed} failed: {fault}\nWrite a different one, and print the result."


def suits(entry: Any) -> bool:
    """Whether a config entry calls for this prompt: by its setting, or else by the size in its model's name."""
    if entry.compact_prompt is not None:
        return bool(entry.compact_prompt)
    if entry.tools or entry.functions:  # the example would talk the model out of calling them
        return False
    sizes = _SIZE_IN_NAME.findall(entry.model.lower().replace("_", "-"))
    # "-1M" in a name is the length of the context, and no chat model has under 100 million parameters.
    billions = [float(n) / (1000 if unit == "m" else 1) for n, unit in sizes if unit == "b" or float(n) >= 100]
    return entry.api_type == "local" or 0 < max(billions, default=0) <= _SMALL_MODEL_BILLIONS


async def compact_request(messages: list[MessageDict], sender: Any) -> list[MessageDict]:
    from convo.coding._file_notes import with_brief_file_notes, without_file_notes

    turns, work_dir = list(messages), _work_dir(sender)
    if (edition := prompt_edition()) < 3:
        from convo.agents._compact_prompt_2 import earlier_edition_request

        return await earlier_edition_request(edition, turns, work_dir)
    place = _place_of_task(turns)
    if place is None or not isinstance(task := turns[place]["content"], str):
        return request_for_step(turns, _example_for, str)
    if work_dir:
        turns[place] = await noted(turns[place], with_brief_file_notes, work_dir)
    return request_for_step(turns, _example_for, lambda _: without_file_notes(task))


async def noted(turn: MessageDict, add_notes: Callable[[str, Path], str], work_dir: Path) -> MessageDict:
    """Recorded, because code changes the files, and a resumed run has to ask what it asked before."""
    action = partial(blocking, partial(add_notes, turn["content"], work_dir))
    return turn | {"content": await recorded_result("notes on files", action)}


def _example_for(task: str) -> Example:
    from convo.coding._file_contents import LIST_OF_OBJECTS
    from convo.coding._named_files import names_a_data_file

    if LIST_OF_OBJECTS in task:
        return READING_JSON
    return _reading_a_table(task) if names_a_data_file(task) else COMPUTING


def _reading_a_table(task: str) -> Example:
    """`READING_A_FILE`, with whatever the task's note has: a condition, empty cells, a clean copy, capitals."""
    from convo.coding._clean_copies import COPIES_FOLDER
    from convo.coding._file_notes import KEEP_ONLY, SKIP_EMPTY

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


def request_for_step(
    turns: list[MessageDict], example_for: Callable[[str], Example], without_notes: Callable[[str], str]
) -> list[MessageDict]:
    """The request to write a script, to write another, to state its result, or to sign off."""
    if _has_answered(turns):
        return _request(_SIGN_OFF, _SIGNING_OFF, [{"role": "user", "content": _SIGNING_OFF[0]}])
    place = _place_of_task(turns)
    if place is None:
        return _request(WRITE_CODE, COMPUTING, turns)
    task = content_text(turns[place].get("content"))
    example = example_for(task)
    if not (report := _report_in(turns[-1])):
        return _request(WRITE_CODE, example, turns)
    output, attempts = report.output.strip(), sum(_report_in(turn) is not None for turn in turns[place:])
    fault = failure_in(output, succeeded=report.succeeded)
    if fault := fault or (doubt_about(output, task) if attempts == 1 else None):
        # The count keeps each request different, since the same one would get the same script.
        failed = "An earlier script" if attempts == 1 else f"The last of {attempts} scripts"
        again = _added_to(turns[place], _TRY_AGAIN.format(failed=failed, fault=fault))
        return _request(WRITE_CODE, example, [*turns[:place], again])
    asked = {"content": without_notes(task)} if isinstance(turns[place]["content"], str) else turns[place]
    return _request(_STATE_ANSWER, _ANSWERING, [*turns[:place], _added_to(asked, f"\nOutput: {output}")])


def _has_answered(turns: list[MessageDict]) -> bool:
    """Whether it stated a script's result and forgot the stop word, and its partner has nothing to add."""
    if len(turns) < 3 or turns[-1].get("content") != "" or "```" in content_text(turns[-2].get("content")):
        return False
    return (report := _report_in(turns[-3])) is not None and report.succeeded


def _added_to(task: MessageDict, text: str) -> MessageDict:
    content = task["content"]
    longer = [*content, {"type": "text", "text": text}] if isinstance(content, list) else content_text(content) + text
    return {"role": "user", "content": longer}


def _request(system_message: str, example: Example, turns: list[MessageDict]) -> list[MessageDict]:
    opening = zip(("system", "user", "assistant"), (system_message, *example), strict=True)
    return [*({"role": role, "content": text} for role, text in opening), *turns]


def _place_of_task(turns: list[MessageDict]) -> int | None:
    """The latest thing that was asked. After it there are only attempts, and their outcomes."""
    asking = (
        place
        for place, turn in reversed(list(enumerate(turns)))
        if turn.get("role", "user") == "user" and turn.get("content") and not _report_in(turn)
    )
    return next(asking, None)


def _report_in(message: MessageDict) -> CodeReport | None:
    return parse_report(content_text(message.get("content")))


def _work_dir(sender: Any) -> Path | None:
    work_dir = getattr(getattr(sender, "code_executor", None), "work_dir", None)
    return Path(work_dir) if work_dir else None
