"""Which of the files from one run of code are its charts, so that a person and a model each see a chart once."""

import re
from collections.abc import Sequence

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
_DISPLAYED = re.compile(r"(?:.*/)?[0-9a-f]{16}\.\w+")  # as a kernel's executor names what the code displayed
_SAVED_TO = "data saved to"
_SAVED_NOTE = re.compile(rf"^Image {_SAVED_TO} (.+/[0-9a-f]{{16}}\.\w+)$\n?", re.MULTILINE)


def files_to_show(names: Sequence[str]) -> dict[str, bool]:
    """Each file that is worth showing, and whether to draw it.

    Code that saves a figure also displays it, which gives two files that differ in their bytes. So the images that the
    code named are drawn if they are enough to be all of its figures, and otherwise those that it displayed.
    """
    images = [name for name in dict.fromkeys(names) if name.lower().endswith(_IMAGE_SUFFIXES)]
    displayed = set(filter(was_displayed, images))
    named = set(images) - displayed
    charts = named if len(named) >= len(displayed) else displayed
    return {name: name in charts for name in names if name in charts or name not in displayed}


def was_displayed(name: str) -> bool:
    return _DISPLAYED.fullmatch(name) is not None


def saved_note(label: str, path: object) -> str:
    """What the output says in place of an "Image" or some "HTML" that the code displayed."""
    return f"{label} {_SAVED_TO} {path}"


def displayed_in(output: str) -> list[str]:
    """The paths of the images that this output says were displayed."""
    return _SAVED_NOTE.findall(output)


def without_image_notes(output: str) -> str:
    return _SAVED_NOTE.sub("", output)
