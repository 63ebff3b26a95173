r"""Finding the answer in a `\boxed{...}`, comparing answers as the MATH benchmark does, and voting among them."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from convo.runtime._imports import lazy_exports

__all__ = [
    "eval_math_responses",
    "get_answer",
    "is_equiv",
    "is_equiv_chain_of_thought",
    "last_boxed_only_string",
    "remove_boxed",
    "voting_counts",
]

_BOX_OPENING = "\\boxed{"

# Applied in order, these give one spelling to answers that differ only in their LaTeX.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\n|\\!", ""),
        (r"\\\\", r"\\"),
        (r"[td]frac", "frac"),
        (r"\\left|\\right|\^\{\\circ\}|\^\\circ|\\\$|\\?%", ""),
        (r"\\text\{ .*", ""),  # a unit after the value
        (r"(?<![^ {])\.", "0."),
        (r"\A[^=]{0,2}=(?!.*=)", ""),  # "x = 3" is "3"
        (r" ", ""),
        (r"\\sqrt([^{\[])", r"\\sqrt{\1}"),
        (r"\\frac([^{])", r"\\frac{\1}"),
        (r"(\\frac\{[^{}]*\})([^{])", r"\1{\2}"),
        (r"\A0\.5\Z", "1/2"),
        (r"\A(-?\d+)/(-?\d+)\Z", r"\\frac{\1}{\2}"),
    )
]


def last_boxed_only_string(string: str) -> str | None:
    r"""The last `\boxed{...}` in `string`, or failing that the last `\fbox{...}`. None if it is absent or unclosed.

    An escaped brace does not close the box.
    """
    start = string.rfind("\\boxed" if "\\boxed" in string else "\\fbox")
    if start < 0:
        return None
    depth = 0
    for brace in re.finditer(r"\\.|[{}]", string[start:]):  # an escaped brace is a symbol, and may have no partner
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if brace[0] == "}" and depth == 0:
            return string[start : start + brace.end()]
    return None


def remove_boxed(string: str) -> str | None:
    r"""What is inside `string`, if the whole of it is one `\boxed{...}`; else None."""
    is_box = isinstance(string, str) and string.startswith(_BOX_OPENING) and string.endswith("}")
    return string[len(_BOX_OPENING) : -1] if is_box else None


def get_answer(solution: str | None) -> str | None:
    r"""What is inside the last `\boxed{...}` of `solution`, or None if it has none."""
    return remove_boxed(last_boxed_only_string(solution or "") or "")


def is_equiv(str1: str | None, str2: str | None) -> float:
    """Compare two answers, ignoring units, spacing and the ways to write a fraction or a root. It does no algebra.

    For example, `\\frac{72}1` equals `\\frac{72}{1}`.

    Args:
        str1: An answer in LaTeX, or None for no answer.
        str2: The other answer.

    Returns:
        1.0 if they are the same, or are both None; else 0.0.
    """
    if str1 is None or str2 is None:
        return float(str1 == str2)
    return float(_normalised(str1) == _normalised(str2))


def is_equiv_chain_of_thought(str1: str | None, str2: str | None) -> float:
    """`is_equiv` for the boxed answers of two worked solutions, `str1` and `str2`: 1.0 or 0.0."""
    return is_equiv(get_answer(str1), get_answer(str2))


def voting_counts(responses: Sequence[str]) -> dict[int, int]:
    """Count how often each answer is given.

    Args:
        responses: Worked solutions. One with no boxed answer has no vote.

    Returns:
        The votes for each answer, under the index of the first response that gives it.
    """
    voters: dict[str, list[int]] = {}
    for index, response in enumerate(responses):
        if (answer := get_answer(response)) is not None:
            voters.setdefault(_normalised(answer), []).append(index)
    return {indexes[0]: len(indexes) for indexes in voters.values()}


def eval_math_responses(responses: Sequence[str], solution: str | None = None, **args: Any) -> dict[str, Any]:
    """Choose among responses by majority, and mark them against a known solution.

    Args:
        responses: Worked solutions, each with a boxed answer.
        solution: The right one. Without it, nothing counts as a success.
        **args: Ignored, so that a whole record of a data set can be passed.

    Returns:
        "voted_answer" (the winning response) and its "votes"; "success_vote" (1.0 if it is right); "success" (whether
        any is right); and "expected_success" (the chance of a right one in as many fresh tries).
    """
    marks = [0.0 if solution is None else is_equiv_chain_of_thought(each, solution) for each in responses]
    winner, votes = max(voting_counts(responses).items(), key=lambda entry: entry[1], default=(0, 0))
    return {
        "expected_success": 1 - (1 - sum(marks) / len(marks)) ** len(marks) if marks else 0,
        "success": any(marks),
        "success_vote": marks[winner] if marks else 0,
        "voted_answer": responses[winner] if responses else None,
        "votes": votes,
    }


def _normalised(answer: str) -> str:
    for pattern, replacement in _REWRITES:
        answer = pattern.sub(replacement, answer)
    return answer


if not TYPE_CHECKING:
    __getattr__ = lazy_exports(__name__, {})  # explains what is left out
