"""The first edition of the compact prompt. Runs that began with it replay only if it stays exactly as it is."""

from convo.agents._small_model._steps import COMPUTING, READING_A_FILE, WRITE_CODE
from convo.runtime._code_report import SUCCEEDED
from convo.runtime._messages import MessageDict, content_text

_MULTIPLYING = ("What is 12 times 12?", "```python\nprint(12 * 12)\n```")
_NOTHING_PRINTED = "The script printed nothing. Write it again, and print the result."
_FAILED = "The script failed with {error}\nWrite it again, in another way."


def first_edition_request(turns: list[MessageDict]) -> list[MessageDict]:
    examples = _solved(*READING_A_FILE, "2.5") + _solved(*COMPUTING, "14")
    status, _, output = content_text(turns[-1].get("content") if turns else "").partition("\nCode output: ")
    if status == SUCCEEDED and output.strip():
        examples = _solved(*_MULTIPLYING, "144")
    elif status == SUCCEEDED:
        turns[-1] = turns[-1] | {"content": _NOTHING_PRINTED}
    elif status.startswith("exitcode: ") and output.strip():
        turns[-1] = turns[-1] | {"content": _FAILED.format(error=output.strip().splitlines()[-1])}
    return [{"role": "system", "content": WRITE_CODE}, *examples, *turns]


def _solved(task: str, code: str, output: str) -> list[MessageDict]:
    return [
        {"role": "user", "content": task},
        {"role": "assistant", "content": code},
        {"role": "user", "content": f"{SUCCEEDED}\nCode output: {output}\n"},
        {"role": "assistant", "content": f"The answer is {output}. TERMINATE"},
    ]
