"""The assistant's prompt for very small models, which lose their way in a long one.

Such a model copies what it sees, so the examples do most of the work, and they work far better as turns than inside
the system message. Even a changed word changes answers: measure the solve rate after any edit.
"""

import re
from pathlib import Path
from typing import Any

from convo.agents._code_reply import SUCCEEDED
from convo.runtime._gate import recorded
from convo.runtime._messages import MessageDict, content_text

_SMALL_MODEL_BILLIONS = 2
_SIZE_IN_NAME = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)([bm])(?![a-z0-9])")

_SYSTEM_MESSAGE = (
    "You answer by writing a Python script that prints the result. Use only the standard library. "
    "After you see its output, state the answer and end with TERMINATE."
)


def _solved(task: str, code: str, output: str) -> tuple[dict[str, str], ...]:
    return (
        {"role": "user", "content": task},
        {"role": "assistant", "content": f"```python\n{code}\n```"},
        {"role": "user", "content": f"{SUCCEEDED}\nCode output: {output}\n"},
        {"role": "assistant", "content": f"The answer is {output}. TERMINATE"},
    )


_WRITING_CODE: tuple[dict[str, str], ...] = (
    # No condition on the rows, or the model invents one for every table.
    *_solved(
        "What is the lowest weight in pets.csv?\n\n"
        "pets.csv has the columns name, kind, weight. Convert numbers with float().",
        "import csv\n\n"
        'with open("pets.csv") as file:\n'
        "    rows = list(csv.DictReader(file))\n"
        'print(min(float(row["weight"]) for row in rows))',
        "2.5",
    ),
    # A search with a helper function, or the model recites numbers from memory instead of computing them.
    *_solved(
        "What is the first number whose cube ends in 44?",
        "def ends_in_44(n):\n    return n % 100 == 44\n\nprint(next(n for n in range(1000) if ends_in_44(n**3)))",
        "14",
    ),
)

# Once there is output, all that is left to show is how to report it.
_REPORTING = _solved("What is 12 times 12?", "print(12 * 12)", "144")

_NOTHING_PRINTED = "The script printed nothing. Write it again, and print the result."
_FAILED = "The script failed with {error}\nWrite it again, in another way."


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
    examples, turns = _WRITING_CODE, list(messages)
    if turns and isinstance(task := turns[0].get("content"), str) and (work_dir := _work_dir(sender)):
        from convo.coding._file_notes import with_file_notes

        # Recorded, because code changes the files, and a resumed run has to ask what it asked before.
        turns[0] = turns[0] | {"content": await recorded("notes on files", with_file_notes(task, work_dir))}
    status, _, output = content_text(turns[-1].get("content") if turns else "").partition("\nCode output: ")
    if status == SUCCEEDED and output.strip():
        examples = _REPORTING
    elif status == SUCCEEDED:
        turns[-1] = turns[-1] | {"content": _NOTHING_PRINTED}
    elif status.startswith("exitcode: ") and output.strip():  # a whole traceback only gets copied
        turns[-1] = turns[-1] | {"content": _FAILED.format(error=output.strip().splitlines()[-1])}
    return [{"role": "system", "content": _SYSTEM_MESSAGE}, *examples, *turns]


def _work_dir(sender: Any) -> Path | None:
    work_dir = getattr(getattr(sender, "code_executor", None), "work_dir", None)
    return Path(work_dir) if work_dir else None
