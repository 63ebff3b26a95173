"""A conversation as HTML. All that it holds is escaped, and the result has no scripts and loads nothing."""

import html
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from markdown_it import MarkdownIt

from convo.io._transcript import escape_control_chars
from convo.runtime._chat import total_tokens
from convo.runtime._code_report import is_report, loosely_parsed
from convo.runtime._messages import MessageDict, called_functions, content_text
from convo.runtime._secrets import redact
from convo.runtime._text import clip

_UNFOLDED_AT_EACH_END = 15
_MAX_NOTEBOOK_MESSAGES = 400
_HUES = (212, 28, 145, 285, 350, 180, 55, 245)

_IMAGE_DATA = r"data:image/(?:png|jpeg|gif|webp|svg\+xml);base64,[A-Za-z0-9+/=]++"
_MARKDOWN_IMAGE = re.compile(rf"!\[[^\[\]\n]*+\]\(({_IMAGE_DATA})\)")

# Text takes the page's colour and every fill is translucent, so one sheet suits light and dark themes.
_STYLE = """\
.convo-chat{max-width:56rem;font:14px/1.5 system-ui,sans-serif;overflow-wrap:anywhere;text-align:left}
.convo-chat .convo-turn{margin:0 0 8px;padding:8px 12px;border-radius:6px;
border-left:3px solid hsl(var(--hue) 65% 52%);background:hsl(var(--hue) 65% 52%/.08)}
.convo-chat .convo-body{max-height:36rem;overflow:auto}
.convo-chat :is(p,ul,ol,blockquote,table,pre,h1,h2,h3,h4,h5,h6){margin:4px 0}
.convo-chat :is(h1,h2,h3,h4,h5,h6){font-size:1.05em;font-weight:600}
.convo-chat :is(pre,code){font:12.5px/1.45 ui-monospace,monospace;color:inherit;background:#8882;border-radius:4px}
.convo-chat pre{padding:8px 10px;white-space:pre-wrap}
.convo-chat code{padding:1px 4px}
.convo-chat pre code{padding:0;background:none}
.convo-chat table{border-collapse:collapse;color:inherit;font:inherit}
.convo-chat :is(th,td){border:1px solid #8885;padding:2px 8px}
.convo-chat img{display:block;max-width:100%;max-height:24rem;margin:4px 0}
.convo-chat .convo-note{font-size:12.5px;opacity:.75;margin:4px 0}
.convo-chat summary{cursor:pointer;padding:4px 0 12px}"""


def render_messages(messages: Sequence[MessageDict], *, footer: str = "", most: int | None = None) -> str:
    """A self-contained fragment. The middle of a long chat is folded, and past `most` messages it is left out."""
    speakers = list(_speakers(messages))
    hues = {name: _HUES[number % len(_HUES)] for number, name in enumerate(dict.fromkeys(speakers))}
    calls = (call for message in messages for call in message.get("tool_calls") or ())
    tools = {call.get("id"): (call.get("function") or {}).get("name") for call in calls}
    count = len(messages)
    left_out = 0 if most is None else max(0, count - most)
    cut = (count - left_out) // 2
    turns = [
        _turn(messages[position], speakers[position], hues[speakers[position]], tools)
        for position in (*range(cut), *range(cut + left_out, count))
    ]
    if left_out:
        turns.insert(cut, _note(f"{left_out:,} messages are left out here. They are in chat_history."))
    if len(turns) > 3 * _UNFOLDED_AT_EACH_END:
        middle = slice(_UNFOLDED_AT_EACH_END, -_UNFOLDED_AT_EACH_END)
        label = f"{count - 2 * _UNFOLDED_AT_EACH_END:,} more messages"
        turns[middle] = [f"<details><summary>{label}</summary>{''.join(turns[middle])}</details>"]
    body = "".join(turns) + (_note(footer) if footer else "")
    # Without the last two classes, Jupyter typesets whatever lies between two dollar signs.
    return f'<div class="convo-chat tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>{body}</div>'


def render_result(messages: Sequence[MessageDict], stop_reason: str | None, cost: Mapping[str, Any] | None) -> str:
    facts = [f"{len(messages):,} message{'' if len(messages) == 1 else 's'}"]
    if stop_reason:
        facts.append(f"stopped: {stop_reason}")
    if usage := (cost or {}).get("usage_including_cached_inference"):
        paid = (cost or {}).get("usage_excluding_cached_inference", usage)
        cached = total_tokens(usage) - total_tokens(paid)
        facts.append(f"{total_tokens(usage):,} tokens" + (f" ({cached:,} from the cache)" if cached else ""))
        facts.append(f"${paid['total_cost']:,.4f}")
    return render_messages(messages, footer=" · ".join(facts), most=_MAX_NOTEBOOK_MESSAGES)


def _speakers(messages: Sequence[MessageDict]) -> Iterator[str]:
    """Yield each message's speaker. Calls and function results lack the name, so a pair is assumed to alternate."""
    given = [None if message.get("role") == "function" else message.get("name") for message in messages]
    known = {name for name in given if name}
    speaker = None
    for message, name in zip(messages, given, strict=True):
        others = known - {speaker} if len(known) <= 2 else set()
        speaker = name or (others.pop() if len(others) == 1 else message.get("role", "user"))
        yield str(speaker)


def _turn(message: MessageDict, speaker: str, hue: int, tools: Mapping[Any, Any]) -> str:
    responses = message.get("tool_responses") or ()
    if message.get("role") in ("tool", "function"):
        parts = [_result(each, tools) for each in responses or [message]]
    else:
        parts = [*(_result(each, tools) for each in responses), _content(message.get("content"))]
    parts += [_note(f"Calls {call.get('name')}") + _pre(_arguments(call)) for call in called_functions(message)]
    return (
        f'<div class="convo-turn" style="--hue:{hue}"><b>{_escaped(speaker)}</b>'
        f'<div class="convo-body">{"".join(parts) or _note("(empty)")}</div></div>'
    )


def _result(response: MessageDict, tools: Mapping[Any, Any]) -> str:
    tool = response.get("name") if response.get("role") == "function" else tools.get(response.get("tool_call_id"))
    return _note(f"Result of {tool or 'a tool'}") + _pre(content_text(response.get("content")))


def _arguments(call: MessageDict) -> str:
    """As JSON with its \\u escapes undone, or as written if it is not JSON."""
    arguments = call.get("arguments")
    try:
        return json.dumps(json.loads(arguments) if isinstance(arguments, str) else arguments, ensure_ascii=False)
    except (ValueError, TypeError, RecursionError):
        return str(arguments)


def _content(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_part, content))
    text = content_text(content)
    if is_report(text):  # a program's output is not Markdown
        report = loosely_parsed(text)
        return _note(report.status) + _pre(report.output)
    pieces = enumerate(_MARKDOWN_IMAGE.split(text))
    return "".join(
        _image(piece) if position % 2 else _markdown().render(_sanitize(piece)) for position, piece in pieces
    )


def _part(part: Any) -> str:
    if not (isinstance(part, Mapping) and part.get("type") == "image_url"):
        return _content(content_text([part]))
    image = part.get("image_url")
    return _image(str(image.get("url") if isinstance(image, Mapping) else image))


def _image(url: str) -> str:
    if re.fullmatch(_IMAGE_DATA, url):
        return f'<img src="{url}" alt="An image in this message">'
    return _note(f"An image, not loaded: {redact(url)[:200]}")


@cache
def _markdown() -> MarkdownIt:
    """The parser, without raw HTML, links or images, which a model could use to leak the chat to another host."""
    parser = MarkdownIt("zero", {"breaks": True, "maxNesting": 100})
    parser.enable(["backticks", "blockquote", "code", "emphasis", "fence", "heading", "list", "newline", "table"])
    for tag in ("em_open", "em_close", "strong_open", "strong_close"):
        parser.add_render_rule(tag, _render_only_bold)
    return parser


def _render_only_bold(renderer: Any, tokens: Sequence[Any], position: int, options: Any, env: Any) -> str:
    """Render `**bold**` only. Other emphasis would swallow the marks in 2*3*4 and __init__."""
    markup = tokens[position].markup
    return str(renderer.renderToken(tokens, position, options, env) if markup == "**" else markup)


def _note(text: str) -> str:
    return f'<div class="convo-note">{_escaped(text)}</div>'


def _pre(text: str) -> str:
    return f"<pre>{_escaped(text)}</pre>"


def _escaped(text: str) -> str:
    return html.escape(_sanitize(text))


def _sanitize(text: str) -> str:
    """Redact keys, clip the length and make the text valid UTF-8, because notebooks are saved and shared."""
    return escape_control_chars(clip(redact(text))).encode(errors="replace").decode()
