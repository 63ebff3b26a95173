"""The helpers that executors written for AutoGen import."""

from pathlib import Path

from convo.coding._languages import LANGUAGES, canonical
from convo.coding._scripts import BlockRefusedError, Script, declared_filename, quiet_pip

__all__ = ["silence_pip"]


def silence_pip(code: str, lang: str) -> str:
    """Keep pip's progress reports out of a program's output, by adding `-qq` to each `pip install`.

    Args:
        code: The program.
        lang: Its language. Only Python and the shells are changed.

    Returns:
        The program, with a quiet flag on each `pip install` line.
    """
    language = LANGUAGES.get(canonical(lang))
    return quiet_pip(code) if language and language.suffix in ("py", "sh", "bash", "ps1") else code


def _get_file_name_from_content(code: str, workspace_path: Path) -> str | None:
    """The path in the workspace that a `# filename:` line names, if any. Raises `ValueError` for one outside it."""
    if (filename := declared_filename(code)) is None:
        return None
    workspace = workspace_path.resolve()
    try:
        return str(Script("", code, filename).path_in(workspace).relative_to(workspace))
    except BlockRefusedError as refusal:
        raise ValueError(str(refusal)) from None
