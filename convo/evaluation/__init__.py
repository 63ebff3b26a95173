"""Measures how often a team, or a model alone, gives the expected answer.

`_evaluate` has the whole course. It reads `_cases`, has a `_solver` answer each, and has one of the `_judges` score it.
What is paid for happens in `_runs`. The `_results` are kept by `_store`, and drawn by `_report`.
"""

from convo.evaluation._cases import Case
from convo.evaluation._evaluate import a_evaluate, evaluate
from convo.evaluation._matching import holds_answer
from convo.evaluation._report import write_report
from convo.evaluation._results import CaseResult, Comparison, Evaluation
from convo.evaluation._store import load_evaluation

__all__ = [
    "Case",
    "CaseResult",
    "Comparison",
    "Evaluation",
    "a_evaluate",
    "evaluate",
    "holds_answer",
    "load_evaluation",
    "write_report",
]
