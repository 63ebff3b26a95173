"""Markdown and code as HTML, for the page, notebooks and exports alike.

Put what `render_markdown`, `render_block` and `render_code` give inside an element of class `convo-md`, and `STYLE` in
the document. The colours follow the CSS `color-scheme` in force. For a reply that streams, see `_blocks.py`.

Text stays text. HTML is escaped, no image is loaded, a link shows its address and leads only to the web, control and
direction characters are spelt out, and known keys are struck out. There are no inline styles, for a strict page's sake.
"""

import html
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from convo.io._blocks import Block, BlockSplitter
from convo.io._transcript import escape_control_chars
from convo.runtime._secrets import redact
from convo.runtime._text import encodable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_core import StateCore
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

# The parser and the lexers take quadratic time on some texts, so neither is given much more than this at once.
_MOST_CHARACTERS = 8000
_LONGEST_COLOURED_LINE = 400
_DEEPEST_NESTING = 20
# Some of Pygments' rarer lexers take exponential time, so a model cannot name just any.
_LEXERS = {
    **{name: name for name in ("bash", "c", "cpp", "css", "diff", "go", "html", "java", "javascript", "json")},
    **{name: name for name in ("powershell", "python", "r", "rust", "sql", "toml", "typescript", "xml", "yaml")},
    **dict.fromkeys(("py", "python3", "ipython"), "python"),
    **dict.fromkeys(("sh", "shell", "zsh"), "bash"),
    **dict.fromkeys(("ps1", "pwsh"), "powershell"),
    "js": "javascript",
    "ts": "typescript",
    "yml": "yaml",
}
_DIRECTION_MARKS = {code: ascii(chr(code))[1:-1] for code in (0x061C, 0x200E, 0x200F)}
_SHORT_BOLD = re.compile(r"\*\*(?!\s)([^*`\[\n]{1,200}+)(?<!\s)\*\*")

# Text takes the page's colour and every fill is translucent, so one sheet suits light and dark themes.
STYLE = """\
.convo-md{overflow-wrap:anywhere}
.convo-md :is(p,ul,ol,blockquote,table,pre,hr){margin:.5em 0}
.convo-md :is(h1,h2,h3,h4,h5,h6){margin:.9em 0 .4em;font-size:1em;font-weight:600;line-height:1.3}
.convo-md h1{font-size:1.25em}
.convo-md h2{font-size:1.12em}
.convo-md :is(ul,ol){padding-left:1.7em}
.convo-md li>:is(p,ul,ol){margin:.15em 0}
.convo-md blockquote{padding:0 0 0 .9em;border-left:3px solid #8886;opacity:.85}
.convo-md hr{border:0;border-top:1px solid #8885}
.convo-md a{color:light-dark(#0757ba,#6cb6ff)}
.convo-md :is(pre,code){font:.9em/1.5 ui-monospace,SFMono-Regular,Menlo,Consolas,monospace;color:inherit}
.convo-md code{padding:1px 4px;border-radius:4px;background:#8882}
.convo-md pre{padding:8px 12px;border-radius:6px;background:#8881;white-space:pre-wrap;tab-size:4}
.convo-md pre code{padding:0;font:inherit;background:none}
.convo-md .convo-continues>:first-child{margin-top:-.5em}
.convo-md .convo-continues>pre:first-child{margin-top:calc(-.5em - 8px);padding-top:0}
.convo-md table{display:block;max-width:100%;overflow-x:auto;border-collapse:collapse;color:inherit;font:inherit}
.convo-md :is(th,td){padding:3px 10px;border:1px solid #8885;text-align:left;overflow-wrap:normal}
.convo-md th{background:#8881}
.convo-md .convo-right{text-align:right;font-variant-numeric:tabular-nums}
.convo-md .convo-center{text-align:center}
.convo-md :is([class^=tok-k],.tok-ow,.tok-gd){color:light-dark(#b3202c,#ff8a80)}
.convo-md :is([class^=tok-s],.tok-gi,.tok-nt){color:light-dark(#116329,#8ddb8c)}
.convo-md :is([class^=tok-m],.tok-nb,.tok-bp,.tok-nv,.tok-na){color:light-dark(#0550ae,#79c0ff)}
.convo-md :is(.tok-nf,.tok-fm,.tok-nc,.tok-nd,.tok-ne){color:light-dark(#6f3dc4,#d2a8ff)}
.convo-md [class^=tok-c]{color:light-dark(#5c6570,#9da7b1)}
"""


def render_markdown(text: str) -> str:
    """A whole text as HTML."""
    return "".join(map(render_block, _bounded_blocks(visible(text))))


def render_block(block: Block) -> str:
    """One block from a `BlockSplitter` as HTML."""
    rendered: str = _parser().render(visible(block.markdown))
    return f'<div class="convo-continues">{rendered}</div>' if block.continues else rendered


def render_code(code: str, language: str = "") -> str:
    """Code as a `pre` element, in colour if `language` is a common one. With none, it suits a program's output."""
    code = visible(code).removesuffix("\n")
    lexer = lexer_name(code, language)
    return f"<pre><code>{_coloured(code, lexer) if lexer else html.escape(code)}</code></pre>\n"


def code_in(text: str) -> list[str]:
    """The content of each code block that this Markdown shows."""
    tokens = (token for block in _bounded_blocks(text) for token in _parser().parse(block.markdown))
    return [token.content for token in tokens if token.type == "fence"]


def lexer_name(code: str, language: str) -> str | None:
    """The Pygments lexer for this code, or None if there is none that is sure to be quick."""
    is_small = len(code) <= 2 * _MOST_CHARACTERS and max(map(len, code.split("\n"))) <= _LONGEST_COLOURED_LINE
    return _LEXERS.get(language.lower()) if is_small else None


def escape(text: str) -> str:
    """Plain text as HTML, for an element or a quoted attribute."""
    return html.escape(visible(text))


def visible(text: str) -> str:
    """`text` as any view may show it: with no key, no control or direction character, and no lone surrogate."""
    return encodable(escape_control_chars(redact(text)).translate(_DIRECTION_MARKS))


def _coloured(code: str, lexer: str) -> str:
    from pygments import highlight
    from pygments.formatters.html import HtmlFormatter
    from pygments.lexers import get_lexer_by_name

    formatter = HtmlFormatter(nowrap=True, classprefix="tok-")
    return str(highlight(code, get_lexer_by_name(lexer, stripnl=False), formatter)).removesuffix("\n")


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Left off: HTML, entities, and link definitions, which show nothing and so could hide text.
    parser = MarkdownIt("zero", {"breaks": True, "maxNesting": _DEEPEST_NESTING})
    parser.enable(["blockquote", "code", "fence", "heading", "hr", "list", "table"])
    parser.enable(["autolink", "backticks", "emphasis", "escape", "image", "link", "newline", "strikethrough"])
    parser.block.ruler.at("table", _table_unless_sparse, {"alt": ["paragraph"]})
    parser.inline.ruler.before("emphasis", "bold_without_spaces", _bold_without_spaces)
    parser.core.ruler.push("as_text", _as_text)
    parser.add_render_rule("fence", _render_fence)
    parser.add_render_rule("address", _render_address)
    return parser


def _table_unless_sparse(state: "StateBlock", start: int, end: int, silent: bool) -> bool:
    """Short rows are filled with empty cells, so a wide heading could make a hundred of those for each character."""
    from markdown_it.rules_block import table

    if not table(state, start, end, True):
        return False
    lines = state.src[state.bMarks[start] :].partition("\n\n")[0].split("\n")
    has_text_for_its_cells = lines[1].count("|") * len(lines) <= sum(map(len, lines))
    return has_text_for_its_cells and table(state, start, end, silent)


def _bold_without_spaces(state: "StateInline", silent: bool) -> bool:
    """CommonMark wants a space after bold text that ends in punctuation, and Chinese and Japanese have none."""
    found = _SHORT_BOLD.match(state.src, state.pos, state.posMax)
    if found is None or found[1].isascii():
        return False
    if not silent:
        state.push("strong_open", "strong", 1)
        state.push("text", "", 0).content = found[1]
        state.push("strong_close", "strong", -1)
    state.pos = found.end()
    return True


def _as_text(state: "StateCore") -> None:
    if any(token.level >= _DEEPEST_NESTING - 1 for token in state.tokens):  # the parser has dropped what lies deeper
        state.tokens[:] = [state.tokens[0].copy(type="fence", content=state.src, info="", nesting=0)]
    for token in state.tokens:
        if alignment := token.attrs.pop("style", None):
            token.attrs["class"] = f"convo-{str(alignment).removeprefix('text-align:')}"
        if token.children:
            token.children = list(_with_addresses(_with_literal_marks(token.children)))


def _with_literal_marks(tokens: "list[Token]") -> "list[Token]":
    """Emphasis would swallow the marks in 2*3*4 and __init__."""
    literal: list[bool] = []
    for at, token in enumerate(tokens):
        if token.tag not in ("em", "strong"):
            continue
        if token.nesting > 0:
            before = tokens[at - 1].content[-1:] if at else ""
            literal.append(token.markup == "__" or (before.isascii() and before.isalnum()))
        if literal[-1] if token.nesting > 0 else literal.pop():
            token.type, token.content = "text", token.markup
    return tokens


def _with_addresses(tokens: "list[Token]") -> "Iterator[Token]":
    """Links and images become their label and then their address. Only the address can be followed."""
    links: list[Token] = []
    for token in tokens:
        if token.type == "link_open":
            links.append(token)
        elif token.type == "image":
            yield token.copy(type="text")
            yield token.copy(type="address", content=token.attrs["src"])
        elif token.type == "link_close":
            yield token.copy(type="address", content=links.pop().attrs["href"])
        elif not (links and links[-1].markup == "autolink"):
            yield token


def _render_address(renderer: Any, tokens: "Sequence[Token]", position: int, options: Any, env: Any) -> str:
    token = tokens[position]
    address = escape(token.content.partition(",")[0] if token.content.startswith("data:") else token.content)
    if token.tag == "a" and address.lower().startswith(("http://", "https://")):
        address = f'<a href="{address}" target="_blank" rel="noopener noreferrer">{address}</a>'
    return address if token.markup == "autolink" else f" ({address})"


def _render_fence(renderer: Any, tokens: "Sequence[Token]", position: int, options: Any, env: Any) -> str:
    return render_code(tokens[position].content, next(iter(tokens[position].info.split()), ""))


def _bounded_blocks(text: str) -> list[Block]:
    splitter = BlockSplitter(_MOST_CHARACTERS, most_lines=_MOST_CHARACTERS)
    return [Block(text)] if len(text) <= _MOST_CHARACTERS else [*splitter.feed(text), *splitter.finish()]
