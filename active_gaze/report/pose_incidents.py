"""The report sections on what went wrong: a timeline, and thumbnails of rejected frames."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import plotly.graph_objects as go

from active_gaze.report.page import GREY, ORANGE, PURPLE, RED, Section, escape_figure_text
from pan_tilt_pose.evaluation.incidents import Incident, IncidentType, compute_times, find_incidents
from pan_tilt_pose.evaluation.thumbnails import RejectionThumbnails
from pan_tilt_pose.results import FrameResult

MAX_ROW_COUNT = 30  # of the table
MAX_BAR_COUNT = 500  # in each row of the timeline; the longest are drawn
COLOURS = {
    IncidentType.SLIP: ORANGE,
    IncidentType.DROPOUT: GREY,
    IncidentType.FAULT: PURPLE,
    IncidentType.REJECTION: RED,
}


def make_incident_section(frames: Sequence[FrameResult], thumbnails: RejectionThumbnails | None = None) -> Section:
    title, incidents, has_stamps = "What went wrong", find_incidents(frames), frames[0].stamp is not None
    if not incidents:
        return Section(title, "Nothing: there was no slip, dropout, fault or rejected frame.")
    times = compute_times(frames)
    events = [incident for incident in incidents if incident.type != IncidentType.REJECTION]
    counts = Counter(incident.type.value for incident in events)
    counts["rejected frame"] = sum(frame.rejection is not None for frame in frames)
    text = ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count) + "."
    text += " A slip's size is the change of the corrected angles against the joint states." * bool(counts["slip"])
    text += f" The table has the first {MAX_ROW_COUNT}." * (len(events) > MAX_ROW_COUNT)

    def format_time(time: float) -> str:
        return f"{time:.2f} s" if has_stamps else f"frame {time:.0f}"

    rows = [
        (event.type.capitalize(), format_time(event.start), format_time(event.end), event.detail)
        for event in events[:MAX_ROW_COUNT]
    ]
    galleries = {
        f"Rejected: {rejection.label}": [
            (frames[index].name + f", {format_time(times[index])}" * has_stamps, image)
            for index, image in images.items()
        ]
        for rejection, images in (thumbnails.images.items() if thumbnails else ())
    }
    figure = _plot_timeline(incidents, float(times[-1]), "time (s)" if has_stamps else "frame")
    return Section(title, text, [figure], [("Event", "From", "To", "Details"), *rows] if rows else None, galleries)


def _plot_timeline(incidents: Sequence[Incident], duration: float, axis_title: str) -> go.Figure:
    """Plots a row for each type of event and each cause of rejection."""
    rows: dict[str, list[Incident]] = defaultdict(list)
    for incident in sorted(incidents, key=lambda incident: list(IncidentType).index(incident.type)):
        is_rejection = incident.type == IncidentType.REJECTION
        rows[f"rejected: {incident.detail}" if is_rejection else incident.type.value].append(incident)
    figure = go.Figure()
    for name, row in rows.items():
        row = sorted(row, key=lambda incident: incident.start - incident.end)[:MAX_BAR_COUNT]
        colour = COLOURS[row[0].type]
        figure.add_bar(
            base=[incident.start for incident in row],
            x=[max(incident.end - incident.start, duration / 500) for incident in row],  # an instant stays visible
            y=[name] * len(row),
            hovertext=[escape_figure_text(incident.detail) for incident in row],
            hovertemplate="from %{base:.2f}: %{hovertext}<extra></extra>",
            marker={"color": colour, "line": {"color": colour, "width": 1}},
            orientation="h",
        )
    return figure.update_layout(
        showlegend=False,
        barmode="overlay",
        bargap=0.4,
        height=90 + 34 * len(rows),
        margin={"t": 24},
        xaxis={"title": axis_title, "range": [0, 1.005 * duration or 1], "showgrid": True},
        yaxis={"autorange": "reversed", "ticksuffix": "  "},
    )
