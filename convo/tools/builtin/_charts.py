"""The tool that draws a chart and saves it in a folder."""

import zlib
from pathlib import PurePath

from convo.runtime._imports import require
from convo.tools._tool import Tool
from convo.tools.builtin._files import Folder, StrPath


def chart_tool(folder: StrPath) -> Tool:
    """Make the tool `plot_chart`, which saves a bar, line, scatter or pie chart. It needs the `charts` extra.

    A bar chart takes up to 200 categories, a line or scatter chart 10,000 points, and a pie chart 10 slices. All but a
    pie chart take up to 10 series. Labels are never read as mathtext. Installed fonts fill in for scripts such as
    Chinese, and the result says if a character has no font. The tool is safe in threads, and leaves pyplot and
    `rcParams` alone.

    Args:
        folder: Where the PNG and SVG files are saved. It is made if it is missing.

    Example:
        ```python
        plot = chart_tool("coding")
        plot("bar", ["North", "South"], {"March": [1100, 1275]}, title="Sales in $", filename="sales.png")
        ```
    """
    require("matplotlib", extra="charts", purpose="chart_tool")
    from convo.tools.builtin._drawing import Chart, Kind

    files = Folder(folder, create=True)

    def plot_chart(
        kind: Kind,
        x: list[str | int | float],
        series: dict[str, list[float | None]],
        title: str = "",
        x_label: str = "",
        y_label: str = "",
        filename: str = "",
    ) -> str:
        """Draw a chart and save it as a picture.

        Args:
            kind: The kind of chart.
            x: The categories, or the numbers along the x axis.
            series: For each series, its name and one number for each x, as in {"Sales": [3, 5]}. null leaves a gap.
            title: Shown above the chart.
            x_label: Shown along the x axis.
            y_label: Shown along the y axis.
            filename: Ends in .png or .svg, and replaces any file of that name. By default a new name is chosen.
        """
        chart = Chart(kind, x, series, title, x_label, y_label)
        name = filename or f"{kind}-{zlib.crc32(ascii(chart).encode()):08x}"
        if not (suffix := PurePath(name).suffix.lower()):
            name += (suffix := ".png")
        if suffix not in (".png", ".svg"):
            raise ValueError(f"filename must end in .png or .svg, not {suffix}.")
        picture, notes = chart.render(suffix[1:])
        return " ".join([f"Saved the {kind} chart as {files.write(name, picture)}", *(f"[{note}]" for note in notes)])

    return Tool(plot_chart)
