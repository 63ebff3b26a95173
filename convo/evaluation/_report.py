"""An evaluation as one HTML page, with charts and each transcript. It has no scripts and loads nothing."""

import os
from pathlib import Path

from convo.evaluation._results import CaseResult, Comparison, Evaluation
from convo.io._html import fragment, note
from convo.io._markdown import escape
from convo.journal._store import FileStore
from convo.runtime._errors import ConvoError
from convo.runtime._secrets import redact
from convo.runtime._text import clip, encodable
from convo.teams._export import as_page, items_as_html, items_of_run, write_whole

_WIDTH = 880  # of a chart, in its own units
_LABEL_WIDTH = 200
_LONGEST_LABEL = 24
_RATE_HEIGHT = 36
_TOKENS_HEIGHT = 90
_WIDEST_BAR = 40

_STYLE = """<style>
body{--passed:light-dark(#1a7f6b,#4cc3a8);--failed:light-dark(#c4471c,#f59163);--crashed:light-dark(#8a3ab9,#c99af0)}
.passed{--status:var(--passed)}.failed{--status:var(--failed)}.crashed{--status:var(--crashed)}
.unjudged,.unfinished,.baseline{--status:light-dark(#6b7280,#9ca3af)}
.figures{display:flex;flex-wrap:wrap;gap:12px;margin:0 0 1rem}
.figures div{flex:1 1 8rem;padding:10px 14px;border:1px solid #8884;border-radius:8px}
.figures dt{opacity:.75}.figures dd{margin:0;font-size:1.4rem;font-weight:600}
.findings{margin:0 0 1rem;white-space:pre-wrap;overflow-wrap:anywhere}
svg{display:block;width:100%;overflow:visible;font-size:13px}svg text{fill:currentColor}svg rect{fill:var(--status)}
svg .grid{stroke:#8884}svg .interval{stroke:currentColor;stroke-width:2}
.legend b{margin-right:1em;color:var(--status)}
.case{border-bottom:1px solid #8884}
details.case>summary.row{display:grid!important;grid-template-columns:3.5rem 8.5rem minmax(0,1fr) auto;gap:0 8px;
padding:4px 0;font-size:14px!important;opacity:1!important}
.row b{color:var(--status)}.row span{overflow:hidden;text-overflow:ellipsis;white-space:nowrap}
.row span:first-child:before{content:"▸ "}[open]>.row span:first-child:before{content:"▾ "}
.facts{display:grid;grid-template-columns:auto minmax(0,1fr);gap:2px 16px;margin:8px 0}
.facts dt{opacity:.75}.facts dd{max-height:12rem;margin:0;overflow:auto;white-space:pre-wrap;overflow-wrap:anywhere}
@media(max-width:40rem){details.case>summary.row{grid-template-columns:3.5rem 1fr}.row span+span{display:none}
.row b+span{grid-column:1/-1}}
</style>"""


def write_report(path: str | os.PathLike[str], evaluation: Evaluation, comparison: Comparison | None = None) -> None:
    """Write an HTML page with charts and each case's transcript. It is one file, with no scripts.

    Args:
        path: Where to write it.
        evaluation: What to report. The transcripts come from its runs under CONVO_HOME.
        comparison: From `evaluation.compare`, to show the baseline and mark the cases that have changed.

    Raises:
        MisuseError: If the file cannot be written.
    """
    findings = "\n".join(str(each) for each in (evaluation, comparison) if each)
    changes = {each.id: word for word in ("gained", "lost") for each in getattr(comparison, word, ())}
    store = FileStore()
    parts = [
        _STYLE,
        _figures(evaluation),
        _rate_chart([evaluation, comparison.baseline] if comparison else [evaluation]),
        f'<div class="findings">{escape(findings)}</div>',
        f"<h2>Tokens for each case</h2>{_token_chart(evaluation.results)}",
        f"<h2>Cases</h2>{fragment(''.join(_case(each, changes.get(each.id), store) for each in evaluation.results))}",
    ]
    who = f"{', '.join(evaluation.models)}, {f'in {evaluation.team}' if evaluation.team else 'alone'}"
    page = as_page([], title=evaluation.name, subtitle=f"{who}. Judge: {evaluation.judge}.", appendix="\n".join(parts))
    write_whole(Path(path), encodable(redact(page)))


def _figures(evaluation: Evaluation) -> str:
    figures = {
        "Pass rate": "–" if evaluation.pass_rate is None else f"{evaluation.pass_rate:.1%}",
        "Passed": f"{evaluation.passed:,} of {evaluation.scored:,}",
        "Tokens": f"{evaluation.tokens:,}",
        "Cost": f"${evaluation.cost:,.4f}",
        "Time": f"{evaluation.seconds:,.1f} s",
    }
    cards = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items())
    return f'<dl class="figures">{cards}</dl>'


def _rate_chart(evaluations: list[Evaluation]) -> str:
    """A bar for each pass rate, with a line across it for its interval."""

    def x(share: float) -> float:
        return round(_LABEL_WIDTH + share * (_WIDTH - _LABEL_WIDTH - 20), 1)

    bottom = _RATE_HEIGHT * len(evaluations)
    shapes = [
        f'<path class="grid" d="M{x(share)} 0V{bottom}"/>'
        f'<text x="{x(share)}" y="{bottom + 16}" text-anchor="middle">{share:.0%}</text>'
        for share in (0, 0.25, 0.5, 0.75, 1)
    ]
    for row, each in enumerate(evaluations):
        middle, (low, high) = _RATE_HEIGHT * row + _RATE_HEIGHT // 2, each.interval
        label = each.name if len(each.name) <= _LONGEST_LABEL else f"{each.name[: _LONGEST_LABEL - 1]}…"
        shapes += [
            f'<text x="{x(0) - 10}" y="{middle + 4}" text-anchor="end">{escape(label)}</text>',
            f'<rect class="{"baseline" if row else "passed"}" x="{x(0)}" y="{middle - 11}" height="22" '
            f'width="{x(each.pass_rate or 0) - x(0):.1f}"/>',
            f'<path class="interval" d="M{x(low)} {middle - 6}v12m0-6H{x(high)}m0-6v12"/>',
        ]
    return _svg(shapes, bottom + 30, "The pass rate, with its confidence interval")


def _token_chart(results: list[CaseResult]) -> str:
    """A bar for each case, in the colour of its result, which links to its transcript."""
    most, step = max((each.tokens for each in results), default=0), min(_WIDTH / max(len(results), 1), _WIDEST_BAR)
    shapes = [f'<path class="grid" d="M0 20H{_WIDTH}M0 {_TOKENS_HEIGHT + 20}H{_WIDTH}"/><text y="14">{most:,}</text>']
    for place, each in enumerate(results):
        height = max(_TOKENS_HEIGHT * each.tokens / max(most, 1), 3)
        shapes.append(
            f'<a href="#case-{escape(each.id)}"><title>Line {each.line}: {each.status}, {each.tokens:,} tokens</title>'
            f'<rect class="{each.status}" x="{place * step:.2f}" y="{_TOKENS_HEIGHT + 20 - height:.1f}" '
            f'width="{step * 0.85:.2f}" height="{height:.1f}"/></a>'
        )
    legend = "".join(f'<b class="{status}">■ {status}</b>' for status in dict.fromkeys(each.status for each in results))
    return (
        _svg(shapes, _TOKENS_HEIGHT + 26, "The tokens and result of each case") + f'<div class="legend">{legend}</div>'
    )


def _svg(shapes: list[str], height: int, description: str) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{description}">{"".join(shapes)}</svg>'


def _case(result: CaseResult, change: str | None, store: FileStore) -> str:
    facts = {
        "Expected": result.expected,
        "Answer": result.answer,
        "Reason": result.reason,
        "Stopped": result.stop_reason,
        "Took": f"{result.tokens:,} tokens, ${result.cost:,.4f}, {result.seconds:,.1f} s",
        "Run": result.run,
    }
    listed = "".join(f"<dt>{name}</dt><dd>{escape(clip(text))}</dd>" for name, text in facts.items() if text)
    try:
        transcript = items_as_html(items_of_run(store, result.run))
    except ConvoError:
        transcript = note("There is no transcript: the run has not begun, or its journal is gone or damaged.")
    return (
        f'<details class="case {result.status}"><summary class="row"><span>{result.line}</span>'
        f"<b>{result.status}{f' ({change})' if change else ''}</b><span>{escape(clip(result.task))}</span>"
        f"<span>{result.tokens:,} tokens</span></summary>"
        f'<dl class="facts" id="case-{escape(result.id)}">{listed}</dl>{transcript}</details>'
    )
