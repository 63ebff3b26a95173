"""Checking and drawing a graph of speaker transitions: a dict from each agent to those who may speak next."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence

from convo.agents._protocols import Agent
from convo.groupchat._drawing import Drawing
from convo.groupchat._transitions import check_graph_validity, has_self_loops, invert_disallowed_to_allowed
from convo.io._transcript import say

__all__ = [
    "check_graph_validity",
    "has_self_loops",
    "invert_disallowed_to_allowed",
    "visualize_speaker_transitions_dict",
]


def visualize_speaker_transitions_dict(
    speaker_transitions_dict: Mapping[Agent, Sequence[Agent]],
    agents: Sequence[Agent],
    export_path: str | os.PathLike[str] | None = None,
) -> None:
    """Draw who may speak after whom.

    Args:
        speaker_transitions_dict: For each agent, those who may speak next.
        agents: Everyone in the group.
        export_path: The SVG file to save. With None, it is shown: as a picture in a notebook, and as text elsewhere. A
            name such as `graph.png` is saved as `graph.png.svg`, with a warning.
    """
    drawing = Drawing(speaker_transitions_dict, agents)
    if export_path is not None:
        path = os.fspath(export_path)
        if not path.lower().endswith(".svg"):  # AutoGen's programs ask for PNG, and should not stop over a picture
            path += ".svg"
            warnings.warn(f"Graphs are drawn as SVG only, so this one is saved as {path}.", stacklevel=2)
        drawing.save(path)
    elif (ipython := sys.modules.get("IPython")) and ipython.get_ipython():
        ipython.display.display(drawing)
    else:
        say(repr(drawing))
