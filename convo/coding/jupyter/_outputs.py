"""Turns what a kernel shows into text for the model, and into files."""

import base64
import re
import secrets
import sys
from pathlib import Path
from typing import Any

from convo.coding._files import write_file
from convo.coding._output import CodeOutput
from convo.coding.jupyter._connection import Message

_MOST_FILES = 100  # of one run
_IMAGES = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/svg+xml": "svg"}
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*+[ -/]*+[@B-EG-~]")  # all but moves up, which CodeOutput follows
_BARE_REPR = re.compile(r"<.*>|")


class Outputs:
    def __init__(self, folder: Path) -> None:
        self.files: list[str] = []
        self._folder = folder

    def show(self, output: CodeOutput, message: Message) -> None:
        match message["msg_type"], message["content"]:
            case "stream", {"text": str(text)}:
                output.write(_plain(text))
            case "error", {"ename": "SystemExit", "evalue": str(status)}:
                if _exit_status(status) is None:
                    output.write_on_new_line(f"{status}\n")
            case "error", {"traceback": list(lines)}:
                output.write_on_new_line(_plain("\n".join(map(str, lines))).lstrip("-\n") + "\n")
            case "execute_result" | "display_data", {"data": dict(forms)}:
                if text := self._describe(forms):
                    output.write_on_new_line(f"{text}\n")

    def _describe(self, forms: dict[str, Any]) -> str:
        text = _plain(str(forms.get("text/markdown") or forms.get("text/plain", "")))
        if kind := next((kind for kind in _IMAGES if kind in forms), None):
            return self._save("Image", _IMAGES[kind], str(forms[kind]))
        if "text/html" in forms and _BARE_REPR.fullmatch(text):  # a table also comes as text, which the model can read
            return self._save("HTML", "html", str(forms["text/html"]))
        return text

    def _save(self, label: str, suffix: str, content: str) -> str:
        if len(self.files) >= _MOST_FILES:
            return f"{label} data not saved: one run saves at most {_MOST_FILES} files."
        path = self._folder / f"{secrets.token_hex(8)}.{suffix}"
        is_text = suffix in ("html", "svg")
        try:
            data = content.encode(errors="replace") if is_text else base64.b64decode(content)
            write_file(data, path)
        except (OSError, ValueError) as error:
            return f"{label} data could not be saved: {error}"
        self.files.append(str(path))
        if not is_text:  # markup from generated code could run scripts in the user's notebook
            _show_in_notebook(data)
        return f"{label} data saved to {path}"


def exit_code(reply: Message) -> int:
    if reply.get("status") == "ok":
        return 0
    status = _exit_status(str(reply.get("evalue"))) if reply.get("ename") == "SystemExit" else None
    return 1 if status is None else status


def _exit_status(argument: str) -> int | None:
    """What `sys.exit` was given, unless that was a message."""
    if re.fullmatch(r"-?[0-9]{1,9}", argument):
        return int(argument)
    return {"": 0, "None": 0, "False": 0, "True": 1}.get(argument)


def _plain(text: str) -> str:
    return _TERMINAL_CODE.sub("", text).replace("\r\n", "\n")


def _show_in_notebook(image: bytes) -> None:
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        ipython.display.display(ipython.display.Image(data=image))
