"""One self-contained HTML page that opens offline."""

import base64
import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import cv2
import jinja2
import plotly.graph_objects as go
import plotly.io
from plotly.offline import get_plotlyjs

from gaze_common.arrays import Array
from gaze_common.atomic import atomic_write
from gaze_common.outputs import FileType

# Safe for colour-blind readers, and the order in which traces take them.
BLUE, ORANGE, GREEN, RED, PURPLE, GREY = "#0b6fb8", "#e8890c", "#0f9471", "#cc3d2e", "#8a5cb8", "#8b95a1"
AXIS_STYLE = {"gridcolor": "#e9edf1", "zerolinecolor": "#d3d9e0", "linecolor": "#d3d9e0", "automargin": True}
STYLE = go.layout.Template(
    layout={
        "colorway": [BLUE, ORANGE, GREEN, RED, PURPLE, GREY],
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#27313c"},
        "title": {"x": 0, "xref": "paper", "font": {"size": 15}},
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1.01, "yanchor": "bottom"},
        "margin": {"l": 60, "r": 20, "t": 56, "b": 50},
        "xaxis": AXIS_STYLE,
        "yaxis": AXIS_STYLE,
    }
)


@dataclass(frozen=True)
class Section:
    """Text and cells are plain text. Figures stand side by side, two to a row; an unpaired one spans the row."""

    title: str
    text: str
    figures: Sequence[go.Figure] = ()
    table: Sequence[Sequence[object]] | None = None  # the first row is the header
    galleries: Mapping[str, Sequence[tuple[str, Array]]] = field(default_factory=dict)  # captions and images, by title


def escape_figure_text(text: str) -> str:
    """Escapes users' text for a figure, where plotly would interpret its tags."""
    return html.escape(text, quote=False).replace("%{", "%&#123;")


def write_report(path: str | Path, title: str, headlines: Mapping[str, str], sections: Sequence[Section]) -> None:
    """`headlines` are the figures to show first, by their labels."""
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = template.render(
        title=title,
        headlines=headlines,
        sections=sections,
        plotly=get_plotlyjs(),
        as_json=_serialise_figure,
        as_url=_encode_image,
    )
    with atomic_write(path, FileType.REPORT) as stream:
        stream.write(page.encode(errors="replace"))


def _encode_image(image: Array) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(cv2.imencode(".jpg", image)[1].tobytes()).decode()


def _serialise_figure(figure: go.Figure) -> str:
    """Returns the figure as JSON in the page's style, safe inside a script element."""
    content = figure.to_dict()
    content["layout"]["template"] = STYLE.to_plotly_json()
    return str(plotly.io.to_json(content, validate=False)).replace("<", "\\u003c")
