"""A stored run as an HTML page. It is apart from the other views because it imports the Markdown renderer."""

from convo.cli._run_views import Facts, headline
from convo.io._html import _escaped, render_messages
from convo.runtime._messages import MessageDict

_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{name}</title>
<style>
:root{{color-scheme:light dark}}
body{{max-width:56rem;margin:2rem auto;padding:0 1rem;font:14px/1.5 system-ui,sans-serif}}
body>h1{{margin:0;font-size:1.5rem;overflow-wrap:anywhere}}
body>h2{{margin:1.5rem 0 .5rem;font-size:1.1rem}}
body>p{{margin:0;opacity:.75}}
.steps{{width:100%;border-collapse:collapse}}
.steps :is(th,td){{padding:4px 12px 4px 0;border-bottom:1px solid #8884;text-align:left;vertical-align:top}}
.steps td:is(:nth-child(2),:last-child){{overflow-wrap:anywhere}}
</style>
</head>
<body>
<h1>{name}</h1>
<p>{headline}</p>
<h2>Conversation</h2>
{conversation}
<h2>Steps</h2>
<table class="steps">
<tr><th>Step</th><th>What</th><th>State</th><th>Outcome</th></tr>
{steps}
</table>
</body>
</html>
"""


def html_page(run: Facts) -> str:
    """The run as one page, which has no scripts and loads nothing."""
    started = f", started {run['started'][:16].replace('T', ' ')} UTC" if run["started"] else ""
    return _PAGE.format(
        name=_escaped(run["name"]),
        headline=_escaped(headline(run) + started),
        conversation=render_messages([_with_speaker(each) for each in run["timeline"] if each["type"] == "message"]),
        steps="\n".join(_step_html(each) for each in run["timeline"] if each["type"] == "step"),
    )


def _with_speaker(entry: Facts) -> MessageDict:
    """The message, named after its sender. A function's result keeps the function's name."""
    message: MessageDict = entry["message"]
    return message if message.get("role") == "function" else message | {"name": entry["from"]}


def _step_html(step: Facts) -> str:
    cells = (step["step"], step["title"], step["state"].replace("_", " "), step["outcome"] or step["input"] or "")
    return f"<tr>{''.join(f'<td>{_escaped(str(cell))}</td>' for cell in cells)}</tr>"
