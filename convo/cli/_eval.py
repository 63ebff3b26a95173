"""`convo eval`. `_eval_work.py` does what it asks for."""

from typing import Any

import click

from convo.cli._team_options import evaluation_options


def _share(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        share = float(f"{text.strip()[:-1].strip()}e-2" if text.strip().endswith("%") else text)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise click.BadParameter(f"{text} is not a share of the cases. Write it as 0.8 or as 80%.")
    return share


@click.command("eval")
@click.argument("cases", required=False)
@evaluation_options
@click.option("--alone", is_flag=True, help="Ask the model once, with no code or tools, as a baseline.")
@click.option("--name", metavar="NAME", help="What to call it. An earlier name goes on. [default: a new name]")
@click.option("--limit", metavar="N", type=click.IntRange(1), help="Take only the first N cases.")
@click.option("--concurrency", "-j", metavar="N", type=click.IntRange(1), help="Cases to run at once. [default: 4]")
@click.option("--judge", metavar="FILE.py:FUNCTION", help="Have function(case, answer) say whether each answer passes.")
@click.option("--judge-model", metavar="VENDOR/NAME", help="Have this model judge.")
@click.option("--judge-config", metavar="FILE", help="Have the model in this config list judge.")
@click.option("--compare", metavar="NAME", help="Compare with an earlier evaluation, or with a file from --json.")
@click.option("--min-pass", metavar="SHARE", callback=_share, help="Exit with 1 below this pass rate: 0.8, or 80%.")
@click.option("--html", metavar="FILE", type=click.Path(dir_okay=False), help="Write a report, with each transcript.")
@click.option("--json", "as_json", is_flag=True, help="Print only the results on stdout, as JSON.")
def eval_cases(cases: str | None, **options: Any) -> None:
    """Measure how many of the CASES a team gets right.

    CASES is a JSON Lines, CSV or Excel file, in which each case has a task, an answer and any files. Without it, the
    stored results of --name are reported.

    The exit code is 1 below --min-pass, 2 if nothing could be measured, and 3 if some cases have no score yet.

    Nothing is measured if an option or a case is bad, or if every case crashes. While some cases have no score,
    `--min-pass` is not checked. With `--alone`, the model gets a description of a case's files, and cannot read them.
    """
    if cases is None and options["name"] is None:
        raise click.UsageError("Give a file of CASES, or the --name of an earlier evaluation.")
    if sum(options[each] is not None for each in ("judge", "judge_model", "judge_config")) > 1:
        raise click.UsageError("Give only one of --judge, --judge-model and --judge-config.")
    from convo.cli._eval_work import evaluate_and_report

    evaluate_and_report(cases, options)
