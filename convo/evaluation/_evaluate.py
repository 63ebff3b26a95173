"""The course of an evaluation: check all that can be checked, then answer and judge the cases side by side."""

import json
import os
import secrets
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from convo.agents._stopping import conclusion
from convo.evaluation._cases import Case, CaseSource, read_cases
from convo.evaluation._judges import Judge, JudgeArgument, judge_for
from convo.evaluation._results import CaseResult, Evaluation, Status
from convo.evaluation._runs import Facts, Runs, busy_seconds
from convo.evaluation._solver import Solver
from convo.evaluation._store import Folder
from convo.journal import DriftError, InDoubtError, WaitingError
from convo.models._choice import ModelChoice
from convo.runtime._code_report import parse_report
from convo.runtime._drive import cancelled, gather, run_async, run_sync
from convo.runtime._errors import BudgetExceeded, Cancelled, ConfigError, ConvoError, JournalError
from convo.runtime._secrets import redact, remember_keys_in_environment
from convo.runtime._text import encodable
from convo.teams import TeamFile, load_team
from convo.teams._file import default_team
from convo.teams._models import given_choice, model_lines

CONCURRENCY = 4

_CAN_GO_ON = (BudgetExceeded, WaitingError, InDoubtError, DriftError)
_ENDS_EVERYTHING = (Cancelled, JournalError)  # such as a full disk, which is no fault of a case


def evaluate(
    cases: CaseSource,
    *,
    name: str | None = None,
    team: TeamFile | str | os.PathLike[str] | None = None,
    llm_config: Mapping[str, Any] | None = None,
    alone: bool = False,
    judge: JudgeArgument = None,
    limit: int | None = None,
    concurrency: int = CONCURRENCY,
    work_dir: str | os.PathLike[str] | None = None,
    allow_unisolated: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Have a team answer each case, and score the answers. To limit what it spends, call it inside `convo.budget`.

    The fields of a case may be named in any letter case:

    - `task`, or `question`, `prompt`, `problem` or `input`, is what is asked.
    - `answer`, or `expected`, `expected_answer`, `expected_output` or `target`, is text or a number. If it has several
      lines and the last is like `#### 72`, as in GSM8K, only that line counts. With a judge function, cases need no
      answer.
    - `files`, or `file`, has paths from the cases file, as a list or separated by `;`. It may also be an object with
      the text of each file. The files keep their own names in the work folder.

    The final answer is the team's typed output, or else the last message that says something. The task itself, an exit
    code and the output of code that failed are never an answer.

    A case is known by its task and its files' contents, and a repeated task is a further sample. A case that has an
    answer keeps its first tokens, cost and time. A model's keys and addresses may change under one name. A team file's
    own `budget` limits each case, which is then judged as it stands. Code or a tool that a crash cut short is run
    again, unless the team's `in_doubt` or CONVO_IN_DOUBT says otherwise. A judging model's calls are durable runs too,
    so its unclear reply stands until you delete that run.

    Under CONVO_HOME, `evals/NAME/` has `setup.json`, `results.json` (as `Evaluation.to_dict` gives it) and the work
    folders. Both files have `version` 1. Answers and verdicts are in the journals `runs/NAME.*`.

    Args:
        cases: A JSON Lines, JSON, CSV or workbook file; or dicts. Each case has a `task`, an `answer` and any `files`.
        name: What to store it under. With an earlier name, only cases that have no answer yet are paid for, and all are
            scored again. By default a new name.
        team: A team file, or its path. By default an assistant and a user proxy.
        llm_config: Replaces the team's models. If neither names one, `default_config` chooses.
        alone: Whether to ask the model of the team's first assistant once, with no code, tools or second turn.
        judge: `f(case, answer)`, sync or async, which returns a bool, or a bool and a reason; or the `llm_config` of a
            model. By default, an answer passes if it holds the expected one: see `holds_answer`.
        limit: Take only so many cases, from the top.
        concurrency: How many cases run at once.
        work_dir: Where to make the cases' work folders. By default under CONVO_HOME.
        allow_unisolated: Whether code may run with no isolation if none is available. Nobody is asked to approve it.
        progress: Whether to show a progress bar on stderr.

    Returns:
        The results, which are also stored.

    Raises:
        ConfigError: If any case is bad, or `name` was used with another team or model. Nothing has been paid for.
        ExecutorError: If code cannot run, or cannot be isolated.

    Example:
        ```python
        with convo.budget(usd=2):
            evaluation = convo.evaluate([{"task": "What is 6 times 7?", "answer": 42}], name="baseline")
        print(evaluation.pass_rate, evaluation.interval)
        ```
    """
    model = None if llm_config is None else given_choice(llm_config)
    plan = Plan(cases, name, team, model, alone, judge, limit, concurrency, work_dir, allow_unisolated, progress)
    return run_sync(carry_out(plan))


async def a_evaluate(
    cases: CaseSource,
    *,
    name: str | None = None,
    team: TeamFile | str | os.PathLike[str] | None = None,
    llm_config: Mapping[str, Any] | None = None,
    alone: bool = False,
    judge: JudgeArgument = None,
    limit: int | None = None,
    concurrency: int = CONCURRENCY,
    work_dir: str | os.PathLike[str] | None = None,
    allow_unisolated: bool = False,
    progress: bool = True,
) -> Evaluation:
    """The async form of `evaluate`."""
    model = None if llm_config is None else given_choice(llm_config)
    plan = Plan(cases, name, team, model, alone, judge, limit, concurrency, work_dir, allow_unisolated, progress)
    return await run_async(carry_out(plan))


@dataclass(frozen=True)
class Plan:
    """The arguments of `evaluate`, and two that only the command gives."""

    cases: CaseSource
    name: str | None
    team: TeamFile | str | os.PathLike[str] | None
    model: ModelChoice | None
    alone: bool
    judge: JudgeArgument
    limit: int | None
    concurrency: int
    work_dir: str | os.PathLike[str] | None
    allow_unisolated: bool
    progress: bool
    executor: str | None = None
    tell: Callable[[str], None] = lambda _: None  # gets a line on each choice that was made

    def __post_init__(self) -> None:
        for name, count in (("limit", 1 if self.limit is None else self.limit), ("concurrency", self.concurrency)):
            if not isinstance(count, int) or count < 1:
                raise ConfigError(f"{name} must be a whole number, 1 or more, not {count!r}.")


def fresh_name() -> str:
    return f"eval-{secrets.token_hex(3)}"


async def carry_out(plan: Plan) -> Evaluation:
    remember_keys_in_environment()
    judge, folder = judge_for(plan.judge), Folder(fresh_name() if plan.name is None else plan.name)
    cases = read_cases(plan.cases, limit=plan.limit, needs_answers=judge.needs_answers)
    team = plan.team if isinstance(plan.team, TeamFile) else load_team(plan.team) if plan.team else default_team()
    solver = Solver(team, plan.model, alone=plan.alone, executor=plan.executor)
    work_root = Path(plan.work_dir).expanduser().absolute() / folder.name if plan.work_dir else folder.path / "work"
    cases = [replace(case, work_dir=work_root / case.id) for case in cases]
    with ExitStack() as stack:
        stack.enter_context(folder.locked())
        runs = Runs(folder.name)
        folder.claim(solver.setup, has_replies=runs.has_replies)
        await _get_ready(plan, solver, cases, runs, work_root)
        bar = stack.enter_context(tqdm(total=len(cases), unit="case", leave=False, disable=not plan.progress))
        results = await _score_all(cases, _Scorer(solver, judge, runs), plan.concurrency, bar)
        judging = [runs[judge.run_name(runs.name, case, results[case.id].answer) or ""] for case in cases]
        evaluation = Evaluation(
            name=folder.name,
            team=None if plan.alone else team.name,
            models=list(dict.fromkeys(each["model"] for each in solver.setup["models"])),
            judge=judge.name,
            results=[results[case.id] for case in cases],
            seconds=busy_seconds(runs[each.run] for each in results.values()),
            judge_tokens=sum(each.tokens for each in judging),
            judge_cost=sum(each.paid.usd for each in judging),
        )
        folder.save(evaluation)
    return evaluation


async def _get_ready(plan: Plan, solver: Solver, cases: list[Case], runs: Runs, work_root: Path) -> None:
    answered = sum(runs[solver.run_name(runs.name, case)].outcome is not None for case in cases)
    for line in model_lines(solver.models):
        plan.tell(line)
    if answered < len(cases):
        work_root.mkdir(parents=True, exist_ok=True)
        for place in await solver.check(work_root, allow_unisolated=plan.allow_unisolated):
            plan.tell(f"Code runs in: {place}")
    plan.tell(f"Evaluation: {runs.name}" + (f" ({answered:,} of {len(cases):,} answered earlier)" if answered else ""))
    runs.count_earlier_spending()


async def _score_all(cases: list[Case], scorer: "_Scorer", concurrency: int, bar: Any) -> dict[str, CaseResult]:
    waiting, results, passed = deque(cases), {}, 0

    async def work() -> None:
        nonlocal passed
        while not cancelled():
            try:
                case = waiting.popleft()
            except IndexError:  # looking first would leave another thread the time to take the last
                return
            results[case.id] = result = await scorer.result(case)
            passed += result.passed
            bar.set_postfix_str(f"{passed:,} passed", refresh=False)
            bar.update()
        raise Cancelled("This evaluation was cancelled.")

    await gather([work] * min(concurrency, len(cases)))
    return results


@dataclass(frozen=True)
class _Scorer:
    solver: Solver
    judge: Judge
    runs: Runs

    async def result(self, case: Case) -> CaseResult:
        answer, outcome = "", None
        run = self.solver.run_name(self.runs.name, case)
        try:
            outcome = await self.solver.solve(case, self.runs)
            answer = _final_answer(outcome, self.runs[run].about or {})
            problem = outcome.get("output_error")  # a team that owes a typed output, and gave none
            passed, reason = (False, problem) if problem else await self.judge.verdict(case, answer, self.runs)
            status: Status = "passed" if passed else "failed"
        except _CAN_GO_ON as error:
            status, reason = "unfinished", str(error)
        except _ENDS_EVERYTHING:
            raise
        except (Exception, SystemExit) as error:
            status = "crashed" if outcome is None else "unjudged"
            reason = str(error) if isinstance(error, ConvoError) else f"{type(error).__name__}: {error}"
        recorded = self.runs[run]
        return CaseResult(
            id=case.id,
            line=case.line,
            task=redact(case.task),
            expected=case.answer and redact(case.answer),
            answer=answer,
            status=status,
            reason=encodable(redact(reason)),
            stop_reason=outcome["stop_reason"] if outcome else None,
            tokens=recorded.tokens,
            cost=recorded.paid.usd,
            seconds=busy_seconds([recorded]),
            run=run,
        )


def _final_answer(outcome: Facts, about: Facts) -> str:
    """A summary is the last message that says something. The task, an exit code and a traceback are no answer."""
    if (output := outcome.get("output")) is not None:
        return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
    summary = encodable(outcome["summary"]).strip()
    if report := parse_report(outcome["summary"]):
        return encodable(report.output).strip() if report.succeeded else ""
    return "" if summary == conclusion([{"content": about["message"]}]).strip() else summary
