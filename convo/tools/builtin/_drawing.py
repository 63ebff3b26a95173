"""Draws with matplotlib's objects alone: no pyplot, no back end to choose, and no change to the program's settings."""

import io
import math
import textwrap
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Kind = Literal["bar", "line", "scatter", "pie"]

_MAX_POINTS = {"bar": 200, "line": 10_000, "scatter": 10_000, "pie": 10}
_MAX_SERIES = 10  # after that, colours repeat
_MAX_TICKS = 30
_FONT = "DejaVu Sans"  # comes with matplotlib

# Each call has its own figure, but matplotlib's shared caches are not thread-safe.
_drawing = threading.Lock()


@dataclass(frozen=True)
class Chart:
    kind: Kind
    x: Sequence[str | float]
    series: Mapping[str, Sequence[float | None]]
    title: str
    x_label: str
    y_label: str

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise ValueError(f"kind must be one of {', '.join(get_args(Kind))}, not {self.kind!r}.")
        most = _MAX_POINTS[self.kind]
        if not 1 <= len(self.x) <= most:
            raise ValueError(f"A {self.kind} chart takes 1 to {most} values of x, not {len(self.x)}.")
        if not isinstance(self.series, Mapping):
            raise ValueError('series gives the values of each series by its name, as in {"sales": [1, 2]}.')
        most = 1 if self.kind == "pie" else _MAX_SERIES
        if not 1 <= len(self.series) <= most:
            raise ValueError(f"A {self.kind} chart takes at least 1 series and at most {most}, not {len(self.series)}.")
        for name, values in self.series.items():
            if len(values) != len(self.x):
                raise ValueError(f"The series {name!r} has {len(values)} values and x has {len(self.x)}. Match them.")
            if any(isinstance(value, float) and math.isinf(value) for value in (*values, *self.x)):
                raise ValueError("An infinite value cannot be drawn. Use null for a gap.")
            if self.kind == "pie" and not (any(values) and all(each is not None and each >= 0 for each in values)):
                raise ValueError("A pie needs shares of a whole: none missing or below 0, and not all 0. Try a bar.")

    def render(self, file_format: str) -> tuple[bytes, list[str]]:
        """Return the picture, and notes for the model on anything that could not be shown."""
        with _drawing:
            text = "".join(map(str, (*self.x, *self.series, self.title, self.x_label, self.y_label)))
            families, missing = _fonts_for(text)
            styler = _TextStyler(families)
            figure = Figure(figsize=(8, 5), dpi=150, layout="constrained")
            axes = figure.add_subplot()
            (self._draw_pie if self.kind == "pie" else self._draw_on_axes)(axes, styler)
            axes.set_title(styler.wrap(self.title, 70), **styler.style)
            figure.savefig(picture := io.BytesIO(), format=file_format)
        if missing:
            styler.notes.add(f"No installed font has {''.join(sorted(missing))[:20]!r}, which show as boxes.")
        return picture.getvalue(), sorted(styler.notes)

    def _draw_pie(self, axes: Axes, styler: "_TextStyler") -> None:
        [values] = self.series.values()
        shares = [value or 0 for value in values]
        axes.pie(shares, startangle=90, counterclock=False, wedgeprops={"edgecolor": "white"})
        # Beside the pie, since the labels of thin slices would run into each other.
        names = [
            f"{styler.wrap(str(x), 30)} ({share / sum(shares):.1%})" for x, share in zip(self.x, shares, strict=True)
        ]
        styler.legend(axes, axes.patches, names)

    def _draw_on_axes(self, axes: Axes, styler: "_TextStyler") -> None:
        numbers = [x for x in self.x if not isinstance(x, str)]
        is_scale = self.kind != "bar" and len(numbers) == len(self.x)
        places = numbers if is_scale else list(range(len(self.x)))
        drawn = [self._draw_series(axes, places, index, values) for index, values in enumerate(self.series.values())]
        if not is_scale:
            self._name_categories(axes, styler)
        elif all(isinstance(x, int) for x in numbers):  # there is no year 2023.5
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.ticklabel_format(axis="both" if is_scale else "y", useOffset=False, scilimits=(-6, 12))
        is_single = len(self.series) == 1
        axes.set_xlabel(styler.wrap(self.x_label, 80), **styler.style)
        axes.set_ylabel(styler.wrap(self.y_label or (next(iter(self.series)) if is_single else ""), 45), **styler.style)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
        axes.set_axisbelow(True)
        if not is_single:
            styler.legend(axes, drawn, [styler.wrap(name, 24) for name in self.series])

    def _draw_series(self, axes: Axes, places: Sequence[float], index: int, values: Sequence[float | None]) -> Any:
        heights = [math.nan if value is None else value for value in values]
        if self.kind == "bar":
            width = 0.8 / len(self.series)
            return axes.bar([place - 0.4 + width * (index + 0.5) for place in places], heights, width)
        if self.kind == "scatter":
            return axes.scatter(places, heights, s=20)
        points = sorted(zip(places, heights, strict=True), key=lambda point: point[0])
        return axes.plot(*zip(*points, strict=True), marker="o", markersize=4 if len(points) <= 60 else 1)[0]

    def _name_categories(self, axes: Axes, styler: "_TextStyler") -> None:
        shown = range(0, len(self.x), math.ceil(len(self.x) / _MAX_TICKS))
        if shown.step > 1:
            styler.notes.add(f"Only one category in {shown.step} is labelled.")
        labels = [styler.wrap(str(self.x[at]), 24) for at in shown]
        widest = max(sum(1 if each.isascii() else 2 for each in line) for label in labels for line in label.split("\n"))
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(shown, labels, **styler.style, **(slant if (widest + 1) * len(labels) > 70 else {}))


class _TextStyler:
    """Writes text as it is given: a $ is a dollar, and never the start of a formula."""

    def __init__(self, families: list[str]) -> None:
        self.style: dict[str, Any] = {"fontfamily": families, "parse_math": False, "usetex": False}
        self.notes: set[str] = set()

    def wrap(self, text: str, width: int) -> str:
        lines = textwrap.wrap(text, width if text.isascii() else width * 2 // 3)
        if len(lines) > 2:
            self.notes.add("Long labels were cut.")
            lines[1] += "…"
        return "\n".join(lines[:2])

    def legend(self, axes: Axes, handles: Iterable[Any], names: list[str]) -> None:
        """The names are set afterwards, since matplotlib may drop one that starts with an underscore."""
        legend = axes.legend(handles, ["x"] * len(names), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        for label, name in zip(legend.get_texts(), names, strict=True):
            label.set(text=name, **self.style)


def _fonts_for(text: str) -> tuple[list[str], set[str]]:
    """Installed fonts that between them have the characters of a text, and the characters that none has."""
    missing = {each for each in text if not each.isspace()}
    families: list[str] = []
    upright = {font.name for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400}
    for family in sorted(upright, key=lambda name: (name != _FONT, "Sans" not in name, not name.endswith("SC"), name)):
        if (missing or not families) and not family.startswith("Last Resort"):  # which has a box for everything
            with suppress(OSError, RuntimeError, ValueError):
                path = font_manager.findfont(font_manager.FontProperties(family=[family]), fallback_to_default=False)
                font = font_manager.get_font(path)
                if (found := {each for each in missing if font.get_char_index(ord(each))}) or family == _FONT:
                    families.append(family)
                    missing -= found
    return families, missing
