"""What is plainly wrong with a script's outcome, in words for a model too small to notice or to make up for it."""

import re

_MOST_LINES_FOR_A_COUNT = 5
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DECIMALS_ASKED = re.compile(rf"\bto (\d|{'|'.join(_NUMBERS)}) decimal(?:s| places?)\b", re.IGNORECASE)


def fault_in(output: str, task: str, *, succeeded: bool) -> str | None:
    lines = output.splitlines()
    if not lines:
        return "it printed nothing"
    if not succeeded:
        return lines[-1]  # a whole traceback only gets copied
    if len(lines) > _MOST_LINES_FOR_A_COUNT and task.lower().startswith("how many"):
        return "it printed many lines, and not their number"
    if asked := _DECIMALS_ASKED.search(task):
        places = int(asked[1]) if asked[1].isdigit() else _NUMBERS.index(asked[1].lower())
        # Every fraction, since the output may also repeat an input that is more exact.
        if (fractions := re.findall(r"\d\.(\d+)", output)) and all(len(each) > max(places, 1) for each in fractions):
            return "it did not round the result"
    return None
