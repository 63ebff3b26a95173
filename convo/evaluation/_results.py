"""What an evaluation found, and how two of them compare."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from convo.evaluation._statistics import CONFIDENCE, mcnemar_p_value, wilson_interval
from convo.runtime._errors import ConfigError

VERSION = 1

Status = Literal["passed", "failed", "crashed", "unjudged", "unfinished"]


@dataclass(frozen=True, kw_only=True)
class CaseResult:
    """How one case went.

    Attributes:
        id, line, task: Those of the `Case`.
        expected: The case's answer, if it has one.
        answer: The final answer that was given.
        status: "passed", "failed", or "crashed", which counts as failed. The other two count as neither: "unfinished"
            if a budget or a question stopped it, and "unjudged" if the judge failed.
        reason: The judge's reason, or what went wrong.
        stop_reason: Why its chat ended.
        tokens, cost, seconds: What the answer took when it was made. The cost is in dollars, and the time includes
            any wait for a busy model.
        run: The name of its durable run, for `convo runs show`.
    """

    id: str
    line: int
    task: str
    expected: str | None
    answer: str = ""
    status: Status
    reason: str = ""
    stop_reason: str | None = None
    tokens: int = 0
    cost: float = 0
    seconds: float = 0
    run: str

    @property
    def passed(self) -> bool:
        """Whether the judge accepted the answer."""
        return self.status == "passed"

    @property
    def is_scored(self) -> bool:
        """Whether it counts towards the pass rate."""
        return self.status in ("passed", "failed", "crashed")


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What `evaluate` gives. `print` shows its figures.

    Attributes:
        name: The name that it is stored under.
        team: The team's name, or None for a model alone.
        models: The names of the models that answered.
        judge: "default", or the name of the function or the model that judged.
        results: One for each case, in their order.
        seconds: For how long models, code or tools were at work. Cases that ran side by side count once.
        judge_tokens, judge_cost: What a judging model took. `tokens` and `cost` leave these out.
    """

    name: str
    team: str | None
    models: list[str]
    judge: str
    results: list[CaseResult] = field(repr=False)
    seconds: float = 0
    judge_tokens: int = 0
    judge_cost: float = 0

    @property
    def cases(self) -> int:
        """How many cases there are."""
        return len(self.results)

    @property
    def scored(self) -> int:
        """How many of them passed, failed or crashed."""
        return sum(each.is_scored for each in self.results)

    @property
    def passed(self) -> int:
        """How many of them passed."""
        return sum(each.passed for each in self.results)

    @property
    def pass_rate(self) -> float | None:
        """The share of the scored cases that passed, or None if there are none."""
        return self.passed / self.scored if self.scored else None

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the pass rate, by Wilson's method."""
        return wilson_interval(self.passed, self.scored)

    @property
    def tokens(self) -> int:
        """The tokens of all the answers."""
        return sum(each.tokens for each in self.results)

    @property
    def cost(self) -> float:
        """What all the answers cost, in dollars."""
        return sum(each.cost for each in self.results)

    def compare(self, baseline: "Evaluation") -> "Comparison":
        """Compare this with `baseline`, on the cases that both have scored against the same expected answer.

        Raises:
            ConfigError: If there is no such case.
        """
        before = {(each.id, each.expected): each for each in baseline.results if each.is_scored}
        shared = [each for each in self.results if each.is_scored and (each.id, each.expected) in before]
        if not shared:
            raise ConfigError(f"{self.name} and {baseline.name} have no scored case in common, so nothing to compare.")
        return Comparison(self, baseline, [(before[each.id, each.expected], each) for each in shared])

    def to_dict(self) -> dict[str, Any]:
        """As JSON data, which is what `convo eval --json` prints.

        It has `cases`, `scored`, `passed`, `pass_rate`, `interval`, `tokens`, `cost`, `seconds` and each case's
        `results`.
        """
        figures = ("cases", "scored", "passed", "pass_rate", "tokens", "cost", "seconds", "judge_tokens", "judge_cost")
        return {
            "version": VERSION,
            **{name: getattr(self, name) for name in ("name", "team", "models", "judge", *figures)},
            "interval": list(self.interval),
            "results": [asdict(each) | {"passed": each.passed} for each in self.results],
        }

    def __str__(self) -> str:
        interval = "{:.0%} confidence interval {:.1%} to {:.1%}".format(CONFIDENCE, *self.interval)
        rate = "none is scored" if self.pass_rate is None else f"{self.pass_rate:.1%}, {interval}"
        statuses = Counter(each.status for each in self.results)
        others = [f"{count:,} {status}" for status, count in statuses.items() if status not in ("passed", "failed")]
        lines = [
            f"Passed: {self.passed:,} of {self.scored:,} ({rate})",
            f"Cases: {self.cases:,}, with {', '.join(others)}" if others else "",
            f"Tokens: {self.tokens:,}  Cost: ${self.cost:,.4f}  Time: {self.seconds:,.1f} s",
            f"Judge: {self.judge_tokens:,} tokens, ${self.judge_cost:,.4f}" if self.judge_tokens else "",
        ]
        return "\n".join(filter(None, lines))


@dataclass(frozen=True)
class Comparison:
    """What `Evaluation.compare` gives. `print` shows its figures and its conclusion.

    Attributes:
        evaluation: The one that is compared.
        baseline: The one that it is compared with.
        pairs: For each case that they share, the baseline's result and then the other.
    """

    evaluation: Evaluation
    baseline: Evaluation
    pairs: list[tuple[CaseResult, CaseResult]] = field(repr=False)

    @property
    def gained(self) -> list[CaseResult]:
        """The cases that pass now, and did not in the baseline."""
        return [now for before, now in self.pairs if now.passed and not before.passed]

    @property
    def lost(self) -> list[CaseResult]:
        """The cases that passed in the baseline, and do not now."""
        return [now for before, now in self.pairs if before.passed and not now.passed]

    @property
    def p_value(self) -> float:
        """The chance of so uneven a split of gains and losses if neither is better, by McNemar's exact test."""
        return mcnemar_p_value(len(self.gained), len(self.lost))

    @property
    def within_noise(self) -> bool:
        """Whether `p_value` is 0.05 or more, so that these cases do not show either to be better."""
        return self.p_value >= 1 - CONFIDENCE

    def to_dict(self) -> dict[str, Any]:
        """As JSON data, with cases given by their ids."""
        return {
            "baseline": self.baseline.name,
            "cases": len(self.pairs),
            "passed": sum(now.passed for _, now in self.pairs),
            "baseline_passed": sum(before.passed for before, _ in self.pairs),
            "gained": [each.id for each in self.gained],
            "lost": [each.id for each in self.lost],
            "p_value": self.p_value,
            "within_noise": self.within_noise,
        }

    def __str__(self) -> str:
        facts, gained, lost = self.to_dict(), len(self.gained), len(self.lost)
        tokens_before, tokens = (sum(each.tokens for each in side) for side in zip(*self.pairs, strict=True))
        judges = self.evaluation.judge, self.baseline.judge
        change = "within noise" if self.within_noise else f"beyond noise: {'better' if gained > lost else 'worse'}"
        lines = [
            f"Against {self.baseline.name}, on {facts['cases']:,} shared: {facts['passed']:,} passed against "
            f"{facts['baseline_passed']:,} ({gained:,} gained, {lost:,} lost), "
            f"for {tokens:,} tokens against {tokens_before:,}.",
            f"The difference is {change} (p = {self.p_value:.2g}).",
            "The judges differ: {} against {}.".format(*judges) if len(set(judges)) > 1 else "",
        ]
        return "\n".join(filter(None, lines))
