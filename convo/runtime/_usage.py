"""Tokens and cost, added up by model in the shape that AutoGen programs read."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

UsageSummary = dict[str, Any]

_COLUMNS = ("cost", "prompt_tokens", "completion_tokens", "total_tokens")
_lock = threading.Lock()


class Usage(TypedDict):
    model: str
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cost: float
    cached: bool


class Ledger:
    __slots__ = ("actual", "total")

    def __init__(self) -> None:
        self.total: UsageSummary | None = None
        self.actual: UsageSummary | None = None

    def add(self, usage: Usage) -> None:
        call = {"total_cost": usage["cost"], usage["model"]: usage}
        with _lock:
            self.total = add_up([self.total, call])
            if not usage["cached"]:
                self.actual = add_up([self.actual, call])


def add_up(summaries: Iterable[Mapping[str, Any] | None]) -> UsageSummary:
    total: UsageSummary = {"total_cost": 0}
    for summary in summaries:
        for model, row in (summary or {}).items():
            if model == "total_cost":
                total[model] += row
            else:
                so_far = total.get(model, {})
                total[model] = {column: so_far.get(column, 0) + row[column] for column in _COLUMNS}
    return total


def cost_report(ledgers: Iterable[Ledger]) -> dict[str, UsageSummary]:
    counted = list(ledgers)
    return {
        "usage_including_cached_inference": add_up(ledger.total for ledger in counted),
        "usage_excluding_cached_inference": add_up(ledger.actual for ledger in counted),
    }


def total_tokens(summary: UsageSummary) -> int:
    return sum(row["total_tokens"] for model, row in summary.items() if model != "total_cost")
