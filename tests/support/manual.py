"""Reads the code blocks of the README and the manual."""

import re
import textwrap
from typing import NamedTuple

from cast import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r'^( *)(`{3,})(\w*)(?: title="(.+?)")?\n(.*?)^\1\2$', re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    file: str  # its title, which is the name that a reader saves it under
    code: str


def blocks_of(page):
    found = _BLOCK.findall(page.read_text())
    return [Block(language, file, textwrap.dedent(code)) for _, _, language, file, code in found]
