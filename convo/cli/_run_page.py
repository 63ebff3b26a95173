"""A stored run as an HTML page. It is apart from the other views because it imports the Markdown renderer."""

from convo.cli._run_views import Facts, description, headline
from convo.coding._attachments import split_attachments
from convo.io._items import Item
from convo.io._markdown import escape
from convo.io._view import View
from convo.journal import _manage
from convo.journal._format import Node
from convo.journal._store import Store
from convo.teams._export import as_page

_STEPS = "<h2>Steps</h2>\n<table>\n<tr><th>Step</th><th>What</th><th>State</th><th>Outcome</th></tr>\n{}\n</table>"


def html_page(store: Store, name: str) -> str:
    """The run as one page, which has no scripts and loads nothing."""
    run = description(store, name)
    started = f", started {run['started'][:16].replace('T', ' ')} UTC" if run["started"] else ""
    steps = _STEPS.format("\n".join(_step_html(each) for each in run["timeline"] if each["type"] == "step"))
    return as_page(_items(store, name), title=name, subtitle=headline(run) + started, appendix=steps)


def _items(store: Store, name: str) -> list[Item]:
    view = View(own_words=lambda message: split_attachments(message)[0])
    for entry in _manage.timeline(store, name)[1]:
        if not isinstance(entry, Node):
            view.add_message(entry["message"], entry["from"])
        elif entry.kind == "code" and entry.state == "finished":
            view.add_run(entry.start["agent"], entry.end["result"])
    view.finish()
    return view.items


def _step_html(step: Facts) -> str:
    cells = (step["step"], step["title"], step["state"].replace("_", " "), step["outcome"] or step["input"] or "")
    return f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in cells)}</tr>"
