"""The work of `convo eval`: evaluate, report, and choose the exit code. `_eval.py` has only the options."""

import asyncio
import json
import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import click

from convo.cli._run_views import aligned, printable
from convo.cli._setup import PAUSED_EXIT_CODE, budget_limits, chosen_model
from convo.cli._terminal import plain_errors, tell
from convo.evaluation import CaseResult, Comparison, Evaluation, load_evaluation, write_report
from convo.evaluation._evaluate import CONCURRENCY, Plan, carry_out, fresh_name
from convo.evaluation._judges import JudgeArgument
from convo.models._choice import choose_model
from convo.runtime._budget import budget
from convo.runtime._errors import ConfigError
from convo.runtime._text import encodable
from convo.teams._builder import import_function

_BELOW_MINIMUM = 1
_NOT_MEASURED = 2

_MOST_ROWS = 20
_MOST_REASONS = 5
_CELL_WIDTH = 36
_REASON_WIDTH = 400
_REPORT_OPTIONS = {"name", "compare", "min_pass", "html", "as_json"}


def evaluate_and_report(cases: str | None, options: Mapping[str, Any]) -> None:
    given = {option: value for option, value in options.items() if value is not None and value is not False}
    try:
        with plain_errors():
            baseline = load_evaluation(given["compare"]) if "compare" in given else None
            if "html" in given:
                _check_report_path(Path(given["html"]).expanduser())
            with redirect_stdout(sys.stderr):  # a tool or a judge may print
                evaluation = _stored(given) if cases is None else _evaluate(cases, given)
            _report(evaluation, baseline, given)
    except click.ClickException as error:  # not left to `main`, which would join the bad lines and exit with 1
        for line in f"convo: {error.format_message()}".split("\n"):
            click.echo(line[: len(line) - len(line.lstrip())] + printable(line), err=True)
        sys.exit(_NOT_MEASURED)
    sys.exit(_exit_code(evaluation, given.get("min_pass")))


def _check_report_path(path: Path) -> None:
    if not path.parent.is_dir():
        raise ConfigError(f"There is no folder {path.parent} for the report. Make it, or give another path.")
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):  # as in `--html cases.jsonl`
        raise ConfigError(f"The report would replace {path}. Give --html a file of its own, such as report.html.")


def _stored(given: Mapping[str, Any]) -> Evaluation:
    if unused := sorted(given.keys() - _REPORT_OPTIONS):
        raise ConfigError(f"--{unused[0].replace('_', '-')} needs the file of CASES too.")
    return load_evaluation(given["name"])


def _evaluate(cases: str, given: Mapping[str, Any]) -> Evaluation:
    os.environ.pop("CONVO_RUN", None)  # each case has a run of its own
    plan = Plan(
        cases=cases,
        name=(name := given.get("name", fresh_name())),
        team=given.get("team"),
        model=chosen_model(given),
        alone="alone" in given,
        judge=_judge(given),
        limit=given.get("limit"),
        concurrency=given.get("concurrency", CONCURRENCY),
        work_dir=given.get("work_dir"),
        allow_unisolated="yes" in given,
        progress=True,
        executor=given.get("executor"),
        tell=tell,
    )
    limits = budget_limits(given)
    try:
        with budget(**limits) if limits else nullcontext():
            return asyncio.run(carry_out(plan))
    except KeyboardInterrupt:
        tell(f"The answers so far are saved. {_how_to_go_on(name)}")
        raise


def _judge(given: Mapping[str, Any]) -> JudgeArgument:
    if "judge" in given:
        try:
            return import_function(given["judge"], Path.cwd())
        except ConfigError as error:
            raise ConfigError(f"--judge {given['judge']}: {error}. For a model, use --judge-model.") from None
    if given.keys() & {"judge_config", "judge_model"}:
        return choose_model(given.get("judge_config"), given.get("judge_model")).llm_config
    return None


def _report(evaluation: Evaluation, baseline: Evaluation | None, given: Mapping[str, Any]) -> None:
    comparison = None
    try:
        comparison = evaluation.compare(baseline) if baseline else None
    except ConfigError as error:  # the results are worth having all the same
        tell(f"convo: warning: {error}")
    if "as_json" in given:
        compared = {"comparison": comparison and comparison.to_dict()} if baseline else {}
        click.echo(json.dumps(evaluation.to_dict() | compared, indent=2))
    else:
        click.echo(encodable("\n\n".join(filter(None, _paragraphs(evaluation, comparison))), sys.stdout.encoding))
    for line in _reasons(evaluation):
        tell(line)
    if "html" in given:
        write_report(given["html"], evaluation, comparison)
        tell(f"Report: {given['html']}")


def _paragraphs(evaluation: Evaluation, comparison: Comparison | None) -> list[str]:
    if comparison:
        changed = [("lost", each) for each in comparison.lost] + [("gained", each) for each in comparison.gained]
        return [_table(changed), str(evaluation), str(comparison)]
    missed = [each for each in evaluation.results if each.status not in ("passed", "unfinished")]
    return [_table([(each.status, each) for each in missed]), str(evaluation)]


def _table(labelled: list[tuple[str, CaseResult]]) -> str:
    rows = [
        [
            str(each.line),
            label,
            *(printable(text, _CELL_WIDTH) for text in (each.task, each.expected or "")),
            _end(each),
        ]
        for label, each in labelled[:_MOST_ROWS]
    ]
    more = f"\n... and {len(labelled) - len(rows):,} more, in --json and --html" if len(labelled) > len(rows) else ""
    return aligned([["LINE", "RESULT", "TASK", "EXPECTED", "ANSWER"], *rows]) + more if rows else ""


def _end(result: CaseResult) -> str:
    """The end of an answer, which is where its conclusion is."""
    answer = printable(result.answer)
    return answer if len(answer) <= _CELL_WIDTH else f"...{answer[3 - _CELL_WIDTH :]}"


def _reasons(evaluation: Evaluation) -> list[str]:
    """Why cases have no verdict. Many usually share one reason."""
    by_reason: dict[tuple[str, str], list[int]] = {}
    for each in evaluation.results:
        if each.status not in ("passed", "failed"):
            by_reason.setdefault((each.status, each.reason), []).append(each.line)
    return [
        printable(f"Line {first}{f' and {len(others):,} more' if others else ''}, {status}: {reason}", _REASON_WIDTH)
        for (status, reason), (first, *others) in list(by_reason.items())[:_MOST_REASONS]
    ]


def _exit_code(evaluation: Evaluation, min_pass: float | None) -> int:
    if evaluation.scored < evaluation.cases:
        tell(f"Some cases have no score yet. Raise the limit or mend the cause. {_how_to_go_on(evaluation.name)}")
        return PAUSED_EXIT_CODE
    if min_pass is not None and (evaluation.pass_rate or 0) < min_pass:
        tell(f"The pass rate is below --min-pass {min_pass * 100:g}%.")
        return _BELOW_MINIMUM
    return _NOT_MEASURED if all(each.status == "crashed" for each in evaluation.results) else 0


def _how_to_go_on(name: str) -> str:
    return f"To go on, run the command again with --name {shlex.quote(name)}"
