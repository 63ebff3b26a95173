"""Finds the fenced blocks in a reply, in one pass.

A CommonMark parser will not do. It closes an unfinished block itself, so that half a program would run, and it knows
nothing of fences glued to text, fences inside strings, or reasoning tags.

The scan never moves back, and looks only a bounded way around each fence, so its time is linear in the text.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from convo.coding._languages import SHELLS, canonical, is_known_tag, language_of_line

_LONGEST_MARGIN = 80

_THOUGHT = r"(?i:think|thinking|thought|reasoning|scratchpad)"
_REASONING_TAG = rf"(?P<enter><{_THOUGHT}>|\[THINK\])|(?P<leave></{_THOUGHT}>|\[/THINK\])"
_FENCE = r"(?P<fence>`{3,}|~{3,})"

# A fence inside one of these is part of the program.
# Groups repeat as (?>(?:...)*), since Python before 3.11.5 gets a possessive group wrong.
_QUOTED = r"""\\.|"(?>(?:[^"\\\n]|\\.)*)(?:"|\Z)|'(?>(?:[^'\\\n]|\\.)*)(?:'|\Z)"""  # a reply may end in one
_COMMENT = r"(?<!\S)#(?>(?:[^\n`]|`(?!``+[ \t]*$)`*+)*)"  # stops short of a fence that ends the line
_TRIPLE_QUOTED = r"""(?P<quotes>"{3}|'{3})(?>(?s:[^"'\\]++|\\.|(?!(?P=quotes)).)*)(?P=quotes)"""
_ARITHMETIC = r"\(\([^()\n]*+"  # where << is a shift
_HERE_DOCUMENT = r"""(?<!<)<<-?[ \t]*+["'\\]?(?P<word>[A-Za-z_]\w{0,60})(?s:.*?)(?:^[ \t>]*+(?P=word)\b|\Z)"""


def _tokens(*skipped: str) -> re.Pattern[str]:
    # The lookahead lets the search pass over ordinary text without trying each alternative.
    return re.compile(rf"""(?=[`~<\["'\\#(])(?:{"|".join([_FENCE, _REASONING_TAG, *skipped])})""", re.MULTILINE)


_PROSE_TOKENS = _tokens()
_PYTHON_TOKENS = _tokens(_TRIPLE_QUOTED, _QUOTED, _COMMENT)
_SHELL_TOKENS = _tokens(_ARITHMETIC, _HERE_DOCUMENT, _QUOTED, _COMMENT)
_TOKENS_BY_LANGUAGE = {"": _PYTHON_TOKENS, "python": _PYTHON_TOKENS, **dict.fromkeys(SHELLS, _SHELL_TOKENS)}

_MARGIN = re.compile(r"(?>(?:[ \t>\ufeff]|[-*+•][ \t]|\d{1,3}[.)][ \t])*)")
_INFO = {"`": re.compile(r"[^`\n]*+$", re.MULTILINE), "~": re.compile(r"[^~^\n]*+$", re.MULTILINE)}
_TAG = re.compile(r"[ \t{.]*+(?:language-)?(\w[\w+#-]*+(?![=(]))?(.*)")
_TAG_ALONE = re.compile(r"[ \t]*+\w[\w+#.:/-]*+(?:[ \t]++\w++=.*)?[ \t]*")
_END_OF_LINE = re.compile(r"[ \t]*+(?:TERMINATE[ \t]*+)?(?:$|</)", re.MULTILINE)
_BLANK = re.compile(r"\s*+")
_NEXT_FENCE = re.compile(_FENCE)
_AFTER_MENTION = re.compile(r"""`(?!``)|["',.)]| [a-z]""")


class Block(NamedTuple):
    tag: str
    code: str


@dataclass
class Scan:
    closed: list[Block] = field(default_factory=list)
    unclosed: Block | None = None


def scan_fences(text: str) -> Scan:
    return _Scanner(text.replace("\r\n", "\n")).scan()


@dataclass(slots=True)
class _Opening:
    fence: str
    tag: str
    margin: str  # the indent, quote marks and list marker before the fence
    glued: bool  # whether it ends a line of prose, which may only be talking about fences
    first_line: str  # code that shares the fence's line
    body_start: int


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._found = Scan()

    def scan(self) -> Scan:
        while token := self._next(_PROSE_TOKENS):
            if token["fence"]:
                if opening := self._opening(token):
                    self._read_block(opening)
            elif self._is_mention(token):
                continue
            elif token["enter"]:
                self._skip_reasoning()
            else:  # The prompt template opened the reasoning, so everything so far was a draft.
                self._found.closed.clear()
        return self._found

    def _next(self, tokens: re.Pattern[str]) -> re.Match[str] | None:
        token = tokens.search(self._text, self._position)
        self._position = token.end() if token else len(self._text)
        return token

    def _skip_reasoning(self) -> None:
        while token := self._next(_PROSE_TOKENS):
            if token["leave"] and not self._is_mention(token):
                return

    def _read_block(self, opening: _Opening) -> None:
        self._position = opening.body_start
        tokens = _TOKENS_BY_LANGUAGE.get(canonical(opening.tag), _PROSE_TOKENS)
        first_content = _match_end(_BLANK, self._text, opening.body_start)
        inner_blocks = 0
        quotes_reasoning = False
        while token := self._next(tokens):
            quotes_reasoning |= bool(token["enter"])
            if token["leave"] and not quotes_reasoning and self._stands_apart(token):
                self._position = token.start()  # the fence was a stray one, inside reasoning
                return
            if not (token["fence"] or "").startswith(opening.fence):
                continue
            if self._opens_another(token, opening):
                if opening.glued or self._line_start(token) <= first_content:
                    self._position = token.start()  # a false start
                    return
                inner_blocks += 1
            elif self._closes(token, opening, is_program=tokens is not _PROSE_TOKENS):
                if not inner_blocks:
                    self._close(opening, token)
                    return
                inner_blocks -= 1
        self._found.unclosed = self._block(opening, len(self._text))

    def _close(self, opening: _Opening, token: re.Match[str]) -> None:
        block = self._block(opening, self._line_start(token))
        if block.code.strip():
            self._found.closed.append(block)
        if _is_two_fences(token, opening) and not self._ends_line(token):
            self._position = token.start() + len(opening.fence)

    def _block(self, opening: _Opening, end: int) -> Block:
        body = _without_margin(self._text[opening.body_start : end], opening.margin)
        return Block(opening.tag, (opening.first_line + body).removesuffix("\n"))

    def _opening(self, token: re.Match[str]) -> _Opening | None:
        fence = token["fence"]
        info = _INFO[fence[0]].match(self._text, token.end())
        if info is None:
            return None
        tag, rest = _split_info(info[0])
        if fence.startswith("~~~~~") and not tag:  # a rule, or a heading's underline
            return None
        margin = self._margin(token)
        glued = margin is None
        if margin is None:
            before = self._before(token)
            introduced = before.rstrip().endswith((":", "：", ">"))
            if not (_TAG_ALONE.fullmatch(info[0]) or (introduced and not info[0].strip())):
                return None
            margin = before[: _match_end(_MARGIN, before)]
        is_code = rest.startswith(("#!", "# filename:")) or language_of_line(rest)
        return _Opening(fence, tag, margin, glued, rest + "\n" if is_code else "", info.end() + 1)

    def _opens_another(self, token: re.Match[str], outer: _Opening) -> bool:
        if self._margin(token) is None or _is_two_fences(token, outer):
            return False
        info = _INFO[outer.fence[0]].match(self._text, token.end())
        if not (info and _TAG_ALONE.fullmatch(info[0])):
            return False
        return info[0][0].islower() or is_known_tag(_split_info(info[0])[0])

    def _closes(self, token: re.Match[str], opening: _Opening, *, is_program: bool) -> bool:
        margin = self._margin(token)
        if margin is not None and len(margin) < len(opening.margin) + 4:
            return margin.count(">") <= opening.margin.count(">")
        before = self._before(token)
        if not self._ends_line(token) or opening.fence in before or before.lstrip().startswith("#"):
            return False
        if is_program and "#" not in before:
            return True
        # A glued or deeply indented fence may be content. It is, if a better closing fence comes next.
        following = _NEXT_FENCE.search(self._text, token.end())
        return not (following and self._margin(following) is not None and self._ends_line(following))

    def _before(self, token: re.Match[str]) -> str:
        """The token's line up to the token, or the last part of a long one."""
        return self._text[max(0, token.start() - _LONGEST_MARGIN) : token.start()].rpartition("\n")[2]

    def _margin(self, token: re.Match[str]) -> str | None:
        """What precedes a token that starts its line, or None if it does not."""
        before = self._before(token)
        return before if len(before) < _LONGEST_MARGIN and _MARGIN.fullmatch(before) else None

    def _line_start(self, token: re.Match[str]) -> int:
        """Where the token begins, counting its margin."""
        return token.start() - len(self._margin(token) or "")

    def _ends_line(self, token: re.Match[str]) -> bool:
        return _END_OF_LINE.match(self._text, token.end()) is not None

    def _stands_apart(self, token: re.Match[str]) -> bool:
        return not self._before(token) or self._ends_line(token)

    def _is_mention(self, tag: re.Match[str]) -> bool:
        """Whether a reasoning tag is only being talked about, as in "strip the `<think>` tag"."""
        before = self._before(tag)
        in_a_sentence = bool(before.strip()) and before[-1] in " `\"'("
        return in_a_sentence and _AFTER_MENTION.match(self._text, tag.end()) is not None


def _is_two_fences(token: re.Match[str], opening: _Opening) -> bool:
    """Whether one block's closing fence runs straight into the next one's opening fence."""
    return len(token["fence"]) == 2 * len(opening.fence)


def _split_info(info: str) -> tuple[str, str]:
    """The language tag in what follows an opening fence, and the rest."""
    match = _TAG.match(info)
    assert match  # every part is optional
    return (match[1] or "").lower(), match[2].strip()


def _match_end(pattern: re.Pattern[str], text: str, start: int = 0) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _without_margin(body: str, margin: str) -> str:
    """Remove the fence's quote marks and indent from each line, but never the code's own indent."""
    if quote_depth := margin.count(">"):
        body = re.sub(rf"(?m)^(?:[ \t]*+>){{1,{quote_depth}}}", "", body)
    if fence_indent := len(margin.rpartition(">")[2]):
        first_line = re.search(r"(?m)^([ \t]*+)\S", body)
        indent = min(fence_indent, len(first_line[1]) if first_line else 0)
        body = re.sub(rf"(?m)^[ \t]{{0,{indent}}}", "", body)
    return body
