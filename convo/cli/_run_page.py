"""A stored run as an HTML page. It is apart from the other views because it imports the Markdown renderer."""

from convo.cli._run_views import Facts, description, headline
from convo.io._markdown import escape
from convo.journal._store import Store
from convo.teams._export import as_page, items_of_run

_STEPS = "<h2>Steps</h2>\n<table>\n<tr><th>Step</th><th>What</th><th>State</th><th>Outcome</th></tr>\n{}\n</table>"


def html_page(store: Store, name: str) -> str:
    """The run as one page, which has no scripts and loads nothing."""
    run = description(store, name)
    started = f", started {run['started'][:16].replace('T', ' ')} UTC" if run["started"] else ""
    steps = _STEPS.format("\n".join(_step_html(each) for each in run["timeline"] if each["type"] == "step"))
    return as_page(items_of_run(store, name), title=name, subtitle=headline(run) + started, appendix=steps)


def _step_html(step: Facts) -> str:
    cells = (step["step"], step["title"], step["state"].replace("_", " "), step["outcome"] or step["input"] or "")
    return f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in cells)}</tr>"
