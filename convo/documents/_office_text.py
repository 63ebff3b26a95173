"""The text in the XML of Word and PowerPoint files.

An element with no rule here gives the text of its children. That keeps tracked insertions, content controls, grouped
shapes and whatever else wraps a run of text.

An equation is written on one line, as in `(1/2)mv^2`, and a raised number in ordinary text gets a `^` too. Struck-out
text is marked `~~so~~`. Form fields and embedded HTML are read. Characters that were inserted from a symbol font, and
old Equation Editor formulas, are not.
"""

import re
from collections.abc import Callable
from xml.etree.ElementTree import Element

from convo.documents._plain import raised

_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_ON = ("1", "true", "on")

# Tracked deletions, lists of tab stops and the phonetic guide above a word.
_LEFT_OUT = frozenset({"del", "moveFrom", "tabs", "tabLst", "rt"})

# Equations are written on one line. Each name in braces is a child element.
_FORMULAS = {
    "sSup": "{e}^{sup}",
    "sSub": "{e}_{sub}",
    "sSubSup": "{e}_{sub}^{sup}",
    "sPre": "_{sub}^{sup} {e}",
    "limLow": "{e}_{lim}",
    "limUpp": "{e}^{lim}",
}
_SINGLE_TERM = re.compile(r"\d+(?:\.\d+)?|[^\W\d]+|\([^()]*\)|.?")

# Editing splits a word into runs anywhere. So each run's style is marked, with characters that XML cannot hold, and
# neighbours are joined at the end.
_RAISED, _END_RAISED, _STRUCK, _END_STRUCK = "\x01\x02\x03\x04"
_MOST_COLUMNS = 63  # of a table in Word


def text_in(root: Element) -> str:
    """Paragraphs and table rows, with an empty line after each but the last."""
    return "\n\n".join(filter(None, map(str.rstrip, _with_styles_written(_text(root)).split("\n\n")))).strip()


def _with_styles_written(text: str) -> str:
    text = text.replace(_END_STRUCK + _STRUCK, "").replace(_END_RAISED + _RAISED, "")
    text = re.sub(f"{_RAISED}([^{_RAISED}{_END_RAISED}]*)", lambda run: raised(run[1]), text)
    return text.replace(_END_RAISED, "").replace(_STRUCK, "~~").replace(_END_STRUCK, "~~")


def _text(element: Element | None) -> str:
    if element is None or element.tag in _LEFT_OUT:
        return ""
    return _CHARACTERS.get(element.tag) or _RULES.get(element.tag, _children)(element)


def _children(element: Element) -> str:
    return "".join(map(_text, element))


def _one_line(element: Element | None) -> str:
    return " ".join(_text(element).split())


def _value(element: Element, path: str, default: str = "") -> str:
    found = element.find(path)
    return default if found is None else found.get("val", default)


def _paragraph(element: Element) -> str:
    text = _children(element)
    heading = re.fullmatch(r"(?i)heading([1-6])", _value(element, "pPr/pStyle"))
    return f"{'#' * int(heading[1])} {text}\n\n" if heading and text.strip() else f"{text}\n\n"


def _run(element: Element) -> str:
    text, style = _children(element), element.find("rPr")
    if not text or style is None:
        return text
    # Word has an element for each style, and PowerPoint an attribute.
    if _value(style, "vertAlign") == "superscript" or style.get("baseline", "").startswith(tuple("123456789")):
        text = _RAISED + text + _END_RAISED
    lines = [each.get("val", "1") for each in style if each.tag in ("strike", "dstrike")]
    is_struck = any(each in _ON for each in lines) or style.get("strike", "noStrike") != "noStrike"
    return _STRUCK + text + _END_STRUCK if is_struck else text


def _row(element: Element) -> str:
    cells = _cells(element)
    return " | ".join(cells) + "\n\n" if any(cells) else ""


def _cells(element: Element) -> list[str]:
    """A cell may be wrapped in a content control. One that spans columns is followed by an empty one for each."""
    cells = [""] * _columns(element, "trPr/gridBefore")
    for child in element:
        if child.tag == "tc":
            cells += [_one_line(child), *[""] * (_columns(child, "tcPr/gridSpan") - 1)]
        else:
            cells += _cells(child)
    return cells


def _columns(element: Element, path: str) -> int:
    count = _value(element, path)
    return min(int(count), _MOST_COLUMNS) if count.isdecimal() else 0


def _first_alternative(element: Element) -> str:
    """A text box is stored twice, the second time for older programs."""
    return next((text for text in map(_text, element) if text.strip()), "")


def _description(element: Element) -> str:
    return f" [{element.get('descr')}] " if element.get("descr") else ""


def _note_mark(element: Element) -> str:
    return f"[^{'end' if element.tag.startswith('endnote') else ''}{element.get('id')}]"


def _note(element: Element) -> str:
    text = _children(element).strip()
    return f"{_note_mark(element)}: {text}\n\n" if text else ""


def _comment(element: Element) -> str:
    author = f" by {element.get('author')}" if element.get("author") else ""
    return f"Comment{author}: {element.findtext('text') or _children(element).strip()}\n\n"


def _check_box(element: Element) -> str:
    state = _value(element, "default", "0") if element.find("checked") is None else _value(element, "checked", "1")
    return "☒" if state in _ON else "☐"


def _drop_down(element: Element) -> str:
    entries = {str(number): entry.get("val", "") for number, entry in enumerate(element.findall("listEntry"))}
    return entries.get(_value(element, "result", _value(element, "default", "0")), "")


def _chart_series(element: Element) -> str:
    def points(*paths: str) -> dict[str | None, str]:
        found = [point for path in paths for point in element.iterfind(f"{path}//pt")]
        return {point.get("idx"): point.findtext("v", "") for point in found}

    labels, values = points("cat", "xVal"), points("val", "yVal")
    entries = [f"{labels[index]}: {value}" if index in labels else value for index, value in values.items()]
    return " | ".join(filter(None, [element.findtext("tx//v"), *entries])) + "\n\n" + _children(element)


def _term(element: Element | None) -> str:
    text = _text(element)
    return text if _SINGLE_TERM.fullmatch(text) else f"({text})"


def _formula(element: Element) -> str:
    return re.sub(r"{(\w+)}", lambda name: _term(element.find(name[1])), _FORMULAS[element.tag])


def _fraction(element: Element) -> str:
    if not len(element):  # in a chart, an element of this name refers to cells
        return ""
    bar = "; " if _value(element, "fPr/type") == "noBar" else "/"
    return f"({_term(element.find('num'))}{bar}{_term(element.find('den'))})"


def _root(element: Element) -> str:
    degree, radicand = _text(element.find("deg")), _text(element.find("e"))
    return f"({radicand})^(1/{degree})" if degree else f"√({radicand})"


def _sum_or_integral(element: Element) -> str:
    bounds = [sign + term for sign, name in (("_", "sub"), ("^", "sup")) if (term := _term(element.find(name)))]
    return f"{_value(element, 'naryPr/chr', '∫')}{''.join(bounds)} {_text(element.find('e'))}"


def _brackets(element: Element) -> str:
    inside = _value(element, "dPr/sepChr", "|").join(map(_text, element.findall("e")))
    return _value(element, "dPr/begChr", "(") + inside + _value(element, "dPr/endChr", ")")


def _joined(separator: str, tag: str) -> Callable[[Element], str]:
    return lambda element: separator.join(map(_text, element.findall(tag))) or _children(element)


_RULES: dict[str, Callable[[Element], str]] = {
    "t": lambda element: element.text or "",
    "p": _paragraph,
    "r": _run,
    "tr": _row,
    "AlternateContent": _first_alternative,
    "txbxContent": lambda element: f"\n\n{_children(element)}",
    "textpath": lambda element: element.get("string", ""),  # a watermark
    "fld": lambda element: "" if element.get("type") == "slidenum" else _children(element),
    "checkBox": _check_box,
    "ddList": _drop_down,
    "ser": _chart_series,
    **dict.fromkeys(("docPr", "cNvPr"), _description),
    **dict.fromkeys(("footnoteReference", "endnoteReference"), _note_mark),
    **dict.fromkeys(("footnote", "endnote"), _note),
    **dict.fromkeys(("comment", "cm"), _comment),
    **dict.fromkeys(_FORMULAS, _formula),
    "f": _fraction,
    "rad": _root,
    "nary": _sum_or_integral,
    "d": _brackets,
    "func": lambda element: f"{_text(element.find('fName'))} {_term(element.find('e'))}",
    "acc": lambda element: _term(element.find("e")) + _value(element, "accPr/chr", "\u0302"),
    "bar": lambda element: _term(element.find("e")) + "\u0305",
    "oMathPara": _joined("\n", "oMath"),
    "eqArr": _joined("; ", "e"),
    "m": _joined("; ", "mr"),  # a matrix; PowerPoint also wraps each equation in an element of this name
    "mr": _joined(", ", "e"),
}
