"""What is wrong with a script's outcome, in words for a model too small to notice or to make up for it."""

import re

_MOST_LINES_FOR_A_COUNT = 5
_ONE_COUNT_ASKED = re.compile(r"how many\b(?!.*\b(?:each|every|per|by)\b)", re.IGNORECASE)
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DECIMALS_ASKED = re.compile(rf"\bto (\d|{'|'.join(_NUMBERS)}) decimal(?:s| places?)\b", re.IGNORECASE | re.ASCII)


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
