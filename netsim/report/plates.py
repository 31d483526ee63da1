"""A figure of the report: equal panels on shared scales, saved whole for a paper and cut apart for the page."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator

from .figures import style

Panel = Callable[[Axes], Axes]

_NARROW, _WIDE, _PAD = 3.6, 4.4, 0.08
"""In inches. A phone shows one panel across, so a wider one would have letters under 10 px."""
_SETTINGS = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "xtick.labelsize": style.SMALL,
    "ytick.labelsize": style.SMALL,
    # Publishers refuse the Type 3 fonts that matplotlib embeds by default.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "netsim",
}
_SVG = "{http://www.w3.org/2000/svg}"


class Drawn(NamedTuple):
    """As `<svg>` elements for a page. They share their definitions, so they must all be in it."""

    panels: list[str]
    legend: str


@dataclass(frozen=True)
class Plate:
    """A figure of the report, not yet drawn."""

    name: str
    title: str
    caption: str
    panels: list[Panel]
    wide: bool = False
    height: float = 3.0
    shared: bool = True
    """Whether axes with the same label get the same scale."""

    @property
    def is_wide(self) -> bool:
        return self.wide or len(self.panels) == 1

    def save(self, folder: Path, name: str) -> Drawn:
        with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
            # The page still shows such a letter, in a font of the browser's.
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            figure, boxes = self.draw()
            svg = io.BytesIO()
            figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
            figure.savefig(folder / f"{name}.png", dpi=160, pil_kwargs={"compress_level": 3})
            figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
        (folder / f"{name}.svg").write_bytes(svg.getvalue())
        parts = _cut(svg.getvalue(), boxes, self.title)
        return Drawn([part for name, part in parts.items() if name != "legend"], parts.get("legend", ""))

    def draw(self) -> tuple[Figure, dict[str, tuple[float, ...]]]:
        """The figure, and each part's left, top, width and height in inches, by its id."""
        count, width = len(self.panels), _WIDE if self.is_wide else _NARROW
        columns = min(count, 2 if self.wide or count == 4 else 3)
        figure = Figure(figsize=(width, self.height))
        FigureCanvasAgg(figure)
        # Each is drawn as if alone, and then moved to its cell.
        panels = [
            panel(figure.add_axes((0.1, 0.15, 0.84, 0.7), label=str(n)))
            for n, panel in enumerate(self.panels)
        ]
        if self.shared:
            _share_scales([ax.xaxis for ax in panels])
            _share_scales([ax.yaxis for ax in panels])
        legend = _one_legend(figure, panels, min(_WIDE, columns * width))
        strip = legend.get_window_extent().height / figure.dpi + _PAD if legend else 0
        left, bottom, right, top = _margins(panels) / figure.dpi + _PAD
        size = columns * width, -(-count // columns) * self.height + strip
        figure.set_size_inches(size)
        boxes = {}
        for index, ax in enumerate(panels):
            row, column = divmod(index, columns)
            x, y = column * width, size[1] - (row + 1) * self.height
            inner = x + left, y + bottom, max(width - left - right, 0.5), max(self.height - bottom - top, 0.5)
            ax.set_position(tuple(np.divide(inner, size * 2)))
            # A long title is centred on the cell, where it would stick out if centred on the axes.
            for text in (ax.title, ax.xaxis.label):
                half = text.get_window_extent().width / figure.dpi / 2 + _PAD
                centre = np.clip(left + inner[2] / 2, half, width - half)
                text.set_x((centre - left) / inner[2])
            ax.set_gid(f"panel-{index}")
            boxes[f"panel-{index}"] = (x, row * self.height, width, self.height)
        if legend:
            boxes["legend"] = ((size[0] - _WIDE) / 2, size[1] - strip, _WIDE, strip)
        return figure, boxes  # type: ignore[return-value]


def _margins(panels: list[Any]) -> np.ndarray:
    """The most that any panel's labels need to the left, below, to the right and above, in dots."""
    overhangs = [ax.get_tightbbox(for_layout_only=True).extents - ax.bbox.extents for ax in panels]
    return np.max(np.multiply(overhangs, (-1, -1, 1, 1)), axis=0)


def _share_scales(axes: list[Any]) -> None:
    alike: dict[str, list[Axis]] = defaultdict(list)
    for axis in axes:
        if axis.get_label_text() and not isinstance(axis.get_major_locator(), FixedLocator):
            alike[axis.get_label_text()].append(axis)
    for label, group in alike.items():
        highs = [axis.get_data_interval()[1] for axis in group]
        spread_out = label.endswith(("(s)", "(B)")) and style.wide(highs, 8)
        if spread_out or any(axis.get_scale() == "log" for axis in group):
            low = min(axis.get_minpos() for axis in group)
            for axis in group:
                style.logarithmic(axis, low, max(highs))
        else:
            limits = [limit for axis in group for limit in axis.get_view_interval()]
            # A panel with little range of its own has left no room for its highest marker.
            limits.append(max(max(limits), max(highs) + 0.02 * np.ptp(limits)))
            for axis in group:
                axis.axes.set(**{f"{axis.axis_name}lim": (min(limits), max(limits))})  # type: ignore[attr-defined]


def _one_legend(figure: Figure, panels: list[Axes], inches: float) -> Any:
    entries: dict[str, Any] = {}
    for box in filter(None, (ax.get_legend() for ax in panels)):
        entries |= {
            text.get_text(): handle for text, handle in zip(box.get_texts(), box.legend_handles, strict=True)
        }
        box.remove()
    if not entries:
        return None
    # A later panel's competitors go before the keys that all panels share.
    entries = dict(sorted(entries.items(), key=lambda entry: entry[0] in ("target", style.RANGE)))
    options = {"loc": "lower center", "frameon": False, "borderaxespad": 0.2, "borderpad": 0}
    columns = style.legend_columns(list(entries), inches)
    legend = style.spelled_legend(
        figure, [(handle, text) for text, handle in entries.items()], ncols=columns, **options
    )
    legend.set_gid("legend")
    return legend


def _cut(svg: bytes, boxes: dict[str, tuple[float, ...]], title: str) -> dict[str, str]:
    """Each part of the figure as an SVG of its own, so that a page can stack them."""
    root = ElementTree.fromstring(svg)
    groups = {group.get("id"): group for group in root.iter(f"{_SVG}g")}
    clips = root.findall(f"{_SVG}defs")[1:]
    for element in root.iter():
        element.tag = element.tag.removeprefix(_SVG)
        # HTML needs no namespaces, and the page's style sets the font.
        element.attrib = {key.rpartition("}")[2]: value for key, value in element.attrib.items()}
        if element.tag == "g":
            element.attrib.pop("id", None)
        elif element.tag == "text":
            element.set("style", re.sub(r"font-family:[^;]*;? ?", "", element.get("style", "")))
    parts: dict[str, str] = {}
    for name, box in boxes.items():
        part = ElementTree.Element("svg", viewBox=" ".join(f"{72 * inches:.2f}" for inches in box))
        part.attrib |= {"role": "group", "aria-label": f"{title}, {name}"}
        part.extend([*([] if parts else clips), groups[name]])
        parts[name] = ElementTree.tostring(part, encoding="unicode")
    return parts
