"""What editions 2 and 3 of the compact prompt share: the examples, and the request for each step of a task.

Stored runs replay only if all of this stays as it is. A new edition that needs other wording brings its own.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from convo.runtime._code_report import CodeReport, parse_report
from convo.runtime._drive import run_blocking
from convo.runtime._effects import FILE_NOTES_STEP
from convo.runtime._gate import recorded_result
from convo.runtime._messages import MessageDict, content_text

Example = tuple[str, str]  # a task, and the reply to it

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

_MOST_LINES_FOR_A_COUNT = 5
_ONE_COUNT_ASKED = re.compile(r"how many\b(?!.*\b(?:each|every|per|by)\b)", re.IGNORECASE)
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DECIMALS_ASKED = re.compile(rf"\bto (\d|{'|'.join(_NUMBERS)}) decimal(?:s| places?)\b", re.IGNORECASE | re.ASCII)


async def noted(turn: MessageDict, add_notes: Callable[[str, Path], str], work_dir: Path) -> MessageDict:
    """Recorded, because code changes the files, and a resumed run has to ask what it asked before."""
    action = partial(run_blocking, partial(add_notes, turn["content"], work_dir))
    return turn | {"content": await recorded_result(FILE_NOTES_STEP, action)}


def request_for_step(
    turns: list[MessageDict], example_for: Callable[[str], Example], without_notes: Callable[[str], str]
) -> list[MessageDict]:
    """The request to write a script, to write another, to state its result, or to sign off."""
    if _has_answered(turns):
        return _request(_SIGN_OFF, _SIGNING_OFF, [{"role": "user", "content": _SIGNING_OFF[0]}])
    place = place_of_task(turns)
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


def place_of_task(turns: list[MessageDict]) -> int | None:
    """The latest thing that was asked. After it there are only attempts, and their outcomes."""
    asking = (
        place
        for place, turn in reversed(list(enumerate(turns)))
        if turn.get("role", "user") == "user" and turn.get("content") and not _report_in(turn)
    )
    return next(asking, None)


def _report_in(message: MessageDict) -> CodeReport | None:
    return parse_report(content_text(message.get("content")))


def failure_in(output: str, *, succeeded: bool) -> str | None:
    if not output:
        return "it printed nothing"
    return None if succeeded else output.splitlines()[-1]  # a whole traceback only gets copied


def doubt_about(output: str, task: str) -> str | None:
    """Why output seems not to answer the task. This may be wrong, so it is worth one more attempt and no more."""
    if len(output.splitlines()) > _MOST_LINES_FOR_A_COUNT and _ONE_COUNT_ASKED.match(task):
        return "it printed many lines, and not their number"
    if asked := _DECIMALS_ASKED.search(task):
        places = int(asked[1]) if asked[1].isdigit() else _NUMBERS.index(asked[1].lower())
        # Every fraction, since the output may also repeat an input that is more exact.
        if (fractions := re.findall(r"\d\.(\d+)", output)) and all(len(each) > max(places, 1) for each in fractions):
            return "it did not round the result"
    return None
