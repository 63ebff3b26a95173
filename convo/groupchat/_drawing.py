"""A transition graph as SVG.

The members stand on a circle with their names outside it, so no arrow crosses a name, whatever the graph.
Points are complex numbers, with y growing downwards.
"""

import html
import math
import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from convo.agents._protocols import Agent

_FONT = 14
_DOT = 7
_LOOP = 30
_MARGIN = 16
_LONGEST_LABEL = 40
_INK, _LINE, _ACCENT = "#1f2328", "#6e7781", "#2f6fdb"


class Drawing:
    """Who may speak after whom. A notebook shows it as a picture, and `print` as text."""

    def __init__(self, transitions: Mapping[Agent, Sequence[Agent]], agents: Sequence[Agent]) -> None:
        named = (agent for source, targets in transitions.items() for agent in (source, *targets))
        numbers = {agent: number for number, agent in enumerate(dict.fromkeys([*agents, *named]))}
        self._names = ["".join(c if c.isprintable() else " " for c in agent.name) for agent in numbers]
        self._successors = [sorted({numbers[each] for each in transitions.get(agent, ())}) for agent in numbers]

    def save(self, path: str | os.PathLike[str]) -> None:
        if Path(path).suffix.lower() != ".svg":
            raise ValueError(f"A drawing is saved as SVG, so the name must end in .svg; {os.fspath(path)!r} does not.")
        Path(path).write_text(self._repr_svg_(), encoding="utf-8")

    def __repr__(self) -> str:
        return "\n".join(
            f"{name} -> {', '.join(self._names[target] for target in targets) or '(nobody)'}"
            for name, targets in zip(self._names, self._successors, strict=True)
        )

    def _repr_svg_(self) -> str:
        places = list(_circle(len(self._names)))
        shapes, corners = list(self._arrows(places)), [0j]
        for number, (name, place) in enumerate(zip(self._names, places, strict=True)):
            outwards = complex(math.copysign(1, place.real or place.imag)) * (1 if place.real else 1j)
            repeats = number in self._successors[number]
            label, extent = _label(name, place + outwards * ((_LOOP if repeats else _DOT) + 8), outwards)
            shapes += [_loop(place, outwards) if repeats else "", _dot(place), label]
            corners += [*extent, place - _LOOP * (1 + 1j) / 2, place + _LOOP * (1 + 1j) / 2]
        left, top = min(each.real for each in corners) - _MARGIN, min(each.imag for each in corners) - _MARGIN
        right, bottom = max(each.real for each in corners) + _MARGIN, max(each.imag for each in corners) + _MARGIN
        size = f'width="{right - left:.0f}" height="{bottom - top:.0f}"'
        # It has a background of its own, because notebooks show SVG as an image, which cannot follow their theme.
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} '
            f'viewBox="{left:.0f} {top:.0f} {right - left:.0f} {bottom - top:.0f}" '
            f'font-family="system-ui, sans-serif" font-size="{_FONT}"><desc>{html.escape(repr(self))}</desc>'
            f'<rect x="{left:.0f}" y="{top:.0f}" {size} rx="8" fill="#fff"/>{"".join(shapes)}</svg>'
        )

    def _arrows(self, places: list[complex]) -> Iterator[str]:
        """Two members who may follow each other share one line, with a head at each end."""
        for source, targets in enumerate(self._successors):
            for target in targets:
                if target == source:
                    continue
                way = _unit(places[target] - places[source])
                tail, tip = places[source] + way * (_DOT + 3), places[target] - way * (_DOT + 3)
                if source < target or source not in self._successors[target]:
                    yield _stroke(f"M{_xy(tail + way * 2)} L{_xy(tip - way * 2)}")
                yield _head(tip, way)


def _circle(count: int) -> Iterator[complex]:
    """Clockwise from the top, in rows of equal height, so that names never overlap."""
    radius = max(80, 14 * count)
    for number in range(count):
        height = 4 * min(number, count - number) / count - 1
        side = 1 if 2 * number < count else -1
        yield radius * complex(side * math.sqrt(1 - height**2), height)


def _label(name: str, edge: complex, outwards: complex) -> tuple[str, list[complex]]:
    """The name set just beyond `edge`, and two opposite corners of the room that it takes."""
    shown = name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
    half = complex(_width(shown), _FONT) / 2
    centre = edge + complex(outwards.real * half.real, outwards.imag * half.imag)
    anchor = {1: "start", -1: "end", 0: "middle"}[round(outwards.real)]
    text = (
        f'<text x="{edge.real:.1f}" y="{centre.imag + _FONT * 0.35:.1f}" text-anchor="{anchor}" fill="{_INK}">'
        f"{html.escape(shown)}</text>"
    )
    return text, [centre - half, centre + half]


def _width(text: str) -> float:
    """A generous guess, as the font is the viewer's."""
    return _FONT * sum(
        1.05 if unicodedata.east_asian_width(c) in "WFA" or c in "MWmw@%" else 0.78 if c.isupper() else 0.64
        for c in text
    )


def _loop(place: complex, outwards: complex) -> str:
    start, bend, back, tip = (place + outwards * point for point in (6 - 6j, 36 - 24j, 36 + 24j, 7 + 6j))
    return _stroke(f"M{_xy(start)} C{_xy(bend)} {_xy(back)} {_xy(tip)}") + _head(tip, outwards * _unit(-3 - 1j))


def _dot(place: complex) -> str:
    return f'<circle cx="{place.real:.1f}" cy="{place.imag:.1f}" r="{_DOT}" fill="{_ACCENT}"/>'


def _head(tip: complex, way: complex) -> str:
    return f'<polygon points="{_xy(tip)} {_xy(tip - way * (9 + 3.5j))} {_xy(tip - way * (9 - 3.5j))}" fill="{_LINE}"/>'


def _stroke(path: str) -> str:
    return f'<path d="{path}" fill="none" stroke="{_LINE}" stroke-width="1.3"/>'


def _unit(vector: complex) -> complex:
    return vector / abs(vector)


def _xy(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"
