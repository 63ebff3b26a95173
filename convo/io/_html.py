"""A conversation's items as HTML, for notebooks and exports. The result has no scripts and loads nothing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from convo.io import _markdown
from convo.io._items import CodeRun, Handoff, Item, NewFile, Notice, Question, Reply, ToolCall, UserTurn
from convo.io._markdown import escape, render_code, render_markdown, visible
from convo.io._view import items_of
from convo.runtime._chat import total_tokens
from convo.runtime._messages import MessageDict
from convo.runtime._text import clip

_UNFOLDED_AT_EACH_END = 15
_MOST_IN_A_RESULT = 400
_HUES = (212, 145, 285, 28, 350, 180, 55, 245)
_IMAGE_DATA = re.compile(r"data:image/(?:png|jpeg|gif|webp|svg\+xml);base64,[A-Za-z0-9+/=]++")

_RULES = f"""\
{_markdown.STYLE}\
.convo-chat{{max-width:56rem;font:14px/1.55 system-ui,sans-serif;text-align:left}}
:is([data-jp-theme-light=false],.vscode-dark,[theme=dark]) .convo-chat{{color-scheme:dark}}
.convo-chat .convo-turn{{margin:10px 0;padding:2px 0 2px 14px;border-left:3px solid hsl(var(--hue) 60% 55%)}}
.convo-chat .convo-user{{padding:8px 14px 2px;border-radius:0 6px 6px 0;background:hsl(var(--hue) 60% 55%/.1)}}
.convo-chat .convo-speaker{{color:light-dark(hsl(var(--hue) 65% 32%),hsl(var(--hue) 70% 72%))}}
.convo-chat .convo-step{{margin:8px 0 8px 17px}}
.convo-chat .convo-step pre{{max-height:24rem;margin:2px 0;overflow:auto;border:1px solid #8884;background:none}}
.convo-chat .convo-output :is(pre,code){{white-space:pre}}
.convo-chat .convo-failed pre{{border-color:#e5534b99}}
.convo-chat img{{display:block;max-width:100%;max-height:28rem;margin:4px 0;border-radius:4px;background:#fff}}
.convo-chat :is(.convo-note,summary){{margin:4px 0;font-size:12.5px;opacity:.75}}
.convo-chat summary{{display:list-item;cursor:pointer}}
.convo-chat .convo-reasoning{{white-space:pre-wrap}}"""
# Naming the outer class three times outweighs JupyterLab's own rules for code and tables.
_STYLE = re.sub(r"\.convo-(?:md|chat)\b", lambda found: found[0] * 3, _RULES)


class Renderer:
    """Draws the items of one conversation, and keeps each speaker's colour."""

    def __init__(self) -> None:
        self._hues: dict[str, int] = {}

    def item(self, item: Item) -> str:
        match item:
            case UserTurn():
                return self.turn(item.speaker, _words(item), style="convo-turn convo-user")
            case Reply():
                return self.turn(item.speaker, folded_reasoning(item.reasoning) + _words(item))
            case CodeRun():
                output = render_code(item.output) if item.output else ""
                body = f'{note(caption(item))}<div class="convo-output">{output}</div>'
                return _step(_code(item) + body, failed=item.is_finished and item.exit_code != 0)
            case ToolCall():
                body = note(caption(item)) + (render_code(item.arguments, "json") if item.arguments else "")
                result = note(f"Result of {item.tool}") + render_code(item.output) if item.output else ""
                return _step(body + result, failed=item.succeeded is False)
            case NewFile(data_url=str(url)):
                return _step(_image(url, item.name) + note(caption(item)))
            case Question():
                return _step(_code(item)) if item.unseen_code else ""
        return note(caption(item)) if isinstance(item, Notice) else _step(note(caption(item)))

    def turn(self, speaker: str, body: str, *, is_named: bool = True, style: str = "convo-turn") -> str:
        hue = self._hues.setdefault(speaker, _HUES[len(self._hues) % len(_HUES)])
        name = f'<b class="convo-speaker">{escape(speaker)}</b>' if is_named else ""
        return f'<div class="{style}" style="--hue:{hue}">{name}{body}</div>'


def caption(item: Item) -> str:
    """One line of plain text, for an item that is nobody's words."""
    match item:
        case CodeRun(is_finished=False):
            return "Running…"
        case CodeRun(exit_code=None):
            return "The code was stopped"
        case CodeRun(exit_code=0):
            return "Output" if item.output else "The code ran, and printed nothing"
        case CodeRun():
            return f"The code failed with exit code {item.exit_code}"
        case ToolCall():
            return f"{item.speaker} calls {item.tool}".strip()
        case Handoff():
            return f"{item.speaker} hands over to {item.target}".strip()
        case NewFile():
            return "" if item.data_url and not item.has_own_name else f"New file: {item.name}"
    return item.text if isinstance(item, Notice) else ""


def fragment(body: str) -> str:
    """HTML from this module, with its styles."""
    # Without the last two classes, Jupyter typesets whatever lies between two dollar signs.
    return f'<div class="convo-chat convo-md tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>{body}</div>'


def render_result(messages: Sequence[MessageDict], stop_reason: str | None, cost: Mapping[str, Any] | None) -> str:
    """A chat's result. A long text is clipped, and the middle of a long chat is folded or left out."""
    items, renderer = items_of(messages), Renderer()
    left_out = max(0, len(items) - _MOST_IN_A_RESULT)
    cut = (len(items) - left_out) // 2
    parts = [renderer.item(_clipped(item)) for item in (*items[:cut], *items[cut + left_out :])]
    if left_out:
        parts.insert(cut, note(f"{left_out:,} messages are left out here. They are in chat_history."))
    if len(parts) > 3 * _UNFOLDED_AT_EACH_END:
        middle = slice(_UNFOLDED_AT_EACH_END, -_UNFOLDED_AT_EACH_END)
        label = f"{len(items) - 2 * _UNFOLDED_AT_EACH_END:,} more messages"
        parts[middle] = [f"<details><summary>{label}</summary>{''.join(parts[middle])}</details>"]
    return fragment("".join(parts) + note(_account(len(messages), stop_reason, cost or {})))


def note(text: str) -> str:
    return f'<div class="convo-note">{escape(text)}</div>' if text else ""


def folded_reasoning(text: str) -> str:
    body = f'<div class="convo-note convo-reasoning">{escape(text)}</div>'
    return f"<details><summary>Reasoning</summary>{body}</details>" if text else ""


def is_image_data(url: str) -> bool:
    return _IMAGE_DATA.fullmatch(url) is not None


def _account(count: int, stop_reason: str | None, cost: Mapping[str, Any]) -> str:
    facts = [f"{count:,} message{'' if count == 1 else 's'}"]
    if stop_reason:
        facts.append(f"stopped: {stop_reason}")
    if usage := cost.get("usage_including_cached_inference"):
        paid = cost.get("usage_excluding_cached_inference", usage)
        cached = total_tokens(usage) - total_tokens(paid)
        facts.append(f"{total_tokens(usage):,} tokens" + (f" ({cached:,} from the cache)" if cached else ""))
        facts.append(f"${paid['total_cost']:,.4f}")
    return " · ".join(facts)


def _clipped(item: Item) -> Item:
    texts: dict[str, Any] = {
        name: clip(vars(item)[name]) for name in vars(item).keys() & {"text", "output", "arguments"}
    }
    return replace(item, **texts)


def _words(item: UserTurn | Reply) -> str:
    return render_markdown(item.text) + "".join(_image(url, "An image in this message") for url in item.images)


def _code(item: CodeRun | Question) -> str:
    return "".join(render_code(block.code, block.language) for block in item.unseen_code)


def _step(body: str, *, failed: bool = False) -> str:
    return f'<div class="convo-step{" convo-failed" if failed else ""}">{body}</div>'


def _image(url: str, description: str) -> str:
    if is_image_data(url):
        return f'<img src="{url}" alt="{escape(description)}">'
    return note(f"An image, not loaded: {visible(url)[:200]}")
