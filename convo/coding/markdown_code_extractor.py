"""The extractor that the built-in executors use."""

from typing import Any

from convo.coding._fences import scan_fences
from convo.coding._languages import guess_language
from convo.coding.base import CodeBlock, CodeExtractor
from convo.runtime._messages import content_text

__all__ = ["MarkdownCodeExtractor"]


class MarkdownCodeExtractor(CodeExtractor):
    """Finds fenced code in Markdown as models really write it.

    A fence may be backticks or tildes, in a list or a quote, or glued to the text before it. A fence inside a Python
    string or a here-document is part of the program.
    """

    def extract_code_blocks(self, message: str | list[Any] | None) -> list[CodeBlock]:
        """The closed blocks in `message`, a message's content, except those in the model's reasoning.

        Each language is lower-cased. A missing one is guessed, and is "" if the code gives no clear sign.
        """
        blocks = scan_fences(content_text(message)).closed
        return [CodeBlock(code=code, language=tag or guess_language(code)) for tag, code in blocks]
