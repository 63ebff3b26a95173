"""Which blocks of a message are meant to be run, and which are only there to be read."""

from convo.coding._command_line import BuiltInExecutor
from convo.coding._fences import scan_fences
from convo.coding._languages import canonical, is_data_tag, is_plainly_not_code
from convo.coding._scripts import declared_filename
from convo.coding.base import CodeBlock, CodeExecutor
from convo.coding.markdown_code_extractor import MarkdownCodeExtractor


def runnable_blocks(blocks: list[CodeBlock], executor: CodeExecutor) -> list[CodeBlock]:
    """The blocks that a chat hands to the executor.

    Beside code that can run, a block in another language is an illustration. Alone, it is handed over, so that the
    executor tells the model which languages it has.
    """
    supported = supported_blocks(blocks, executor)
    if supported or not isinstance(executor, BuiltInExecutor):
        return supported
    return [block for block in blocks if block.language and not _is_data(block)]


def supported_blocks(blocks: list[CodeBlock], executor: CodeExecutor) -> list[CodeBlock]:
    """The blocks that the executor can run or save, as far as we can tell."""
    if isinstance(executor, BuiltInExecutor):
        languages = executor._languages()
        return [block for block in blocks if canonical(block.language) in languages or declared_filename(block.code)]
    if type(executor.code_extractor) is not MarkdownCodeExtractor:  # a user's extractor has already chosen
        return blocks
    return [block for block in blocks if not _is_data(block) or declared_filename(block.code)]


def ends_in_open_block(text: str) -> bool:
    """Whether the reply stops inside a block of code, as one cut off at the token limit does."""
    block = scan_fences(text).unclosed
    if block is None or not (block.tag or block.code.strip()):
        return False
    return not _is_data(CodeBlock(code=block.code, language=block.tag))


def _is_data(block: CodeBlock) -> bool:
    return is_data_tag(block.language) if block.language else is_plainly_not_code(block.code)
