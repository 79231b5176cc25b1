"""Report sections on a series of frames: from a directory, a bag or the live nodes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from active_gaze.report.page import BLUE, GREEN, GREY, ORANGE, RED, Section, escape_figure_text
from gaze_common.arrays import Array
from pan_tilt_pose.evaluation.incidents import IncidentType, compute_segment_ids, compute_times, find_incidents
from pan_tilt_pose.pose import Rejection
from pan_tilt_pose.results import (
    FrameResult,
    compute_offsets,
    compute_position_errors,
    errors_deg,
    get_column,
    get_error_term,
)

MAX_POINT_COUNT = 2000  # of a trace, so that a long bag's page stays small; the largest errors are always among them
MIN_PLOTTED_ERROR = 1e-4  # degrees, on logarithmic axes
WORST_FRAME_COUNT = 5
REJECTION_COLUMNS = ("Reason", "Rejected by", "Frames", "Fraction", "First", "Its details")


def make_pose_headlines(frames: Sequence[FrameResult], against_truth: bool) -> dict[str, str]:
    """`against_truth` is False where the reference is the head's own joint states."""
    term, accepted = get_error_term(against_truth), _get_flags(frames, "accepted")
    headlines = {"Frames": f"{len(frames):,}", "Accepted": f"{accepted.mean():.1%}"}
    if len(errors := _select_finite(errors_deg(frames)[accepted])):
        headlines[f"Median {term}, accepted frames"] = _format_degrees(np.median(errors))
        headlines[f"Largest {term}, accepted frames"] = _format_degrees(errors.max())
    if len(distances := _select_finite(compute_position_errors(frames)[accepted])):
        headlines["Median position error"] = f"{100 * np.median(distances):.1f} cm"
    if against_truth and len(gated := _select_finite(errors_deg(frames, "gated"))):
        headlines["95th percentile error, after the gate"] = _format_degrees(np.percentile(gated, 95))
    if any(frame.gated is not None and frame.reckoned is not None for frame in frames):
        headlines["Slips"] = str(len(_find_slip_times(frames)))
    if dropout_count := compute_segment_ids(compute_times(frames))[-1]:
        headlines["Dropouts"] = str(dropout_count)
    return headlines


def make_pose_sections(frames: Sequence[FrameResult], against_truth: bool) -> list[Section]:
    """The sections for which the frames hold data."""
    compared = len(_select_finite(errors_deg(frames))) > 0
    comparisons = (
        [_make_errors_section(frames, against_truth), _make_gate_section(frames, against_truth)] if compared else []
    )
    return [
        *comparisons,
        _make_time_section(frames, against_truth),
        *_make_position_sections(frames),
        _make_rejections_section(frames),
    ]


def _make_errors_section(frames: Sequence[FrameResult], against_truth: bool) -> Section:
    term, errors, accepted = get_error_term(against_truth), errors_deg(frames), _get_flags(frames, "accepted")
    reference = get_column(frames, "reference")
    estimate = reference + compute_offsets(frames)
    pairs = _make_pairs_figure(
        frames, np.degrees(reference), np.degrees(estimate), "true" if against_truth else "joints"
    )
    pairs.update_layout(title="Pan and tilt", xaxis_title="pan (°)", yaxis={"title": "tilt (°)", "scaleanchor": "x"})
    ranked = go.Figure(layout={"title": f"Sorted {term}s", "xaxis_title": "fraction of frames (%)"})
    _add_sorted_trace(ranked, "accepted", errors[accepted], BLUE)
    _add_sorted_trace(ranked, "rejected", errors[~accepted], RED)
    ranked.update_layout(showlegend=True, yaxis=_make_log_axis(term))
    text = (
        "A line joins each estimate to its reference. Rejected frames have only a best guess, which is published "
        "in the verdict but not as a pose; click the legend to show or hide them."
    )
    if not against_truth:
        text += (
            "\nThe reference is the head's own joint states. They may have slipped, so a disagreement is not "
            "necessarily the map's error; give --truth-topic to measure that."
        )
    worst = [index for index in np.argsort(-errors) if accepted[index] and np.isfinite(errors[index])][
        :WORST_FRAME_COUNT
    ]
    table = [(f"Accepted frames with the largest {term}", "Pan", "Tilt", term.capitalize())] + [
        (
            frames[index].name,
            *(f"{angle:.2f}°" for angle in np.degrees(estimate[index])),
            _format_degrees(errors[index]),
        )
        for index in worst
    ]
    return Section(f"{term.capitalize()}s", text, [pairs, ranked], table if worst else None)


def _make_gate_section(frames: Sequence[FrameResult], against_truth: bool) -> Section:
    term, errors = get_error_term(against_truth), errors_deg(frames)
    stages = {
        "every frame's best guess": (errors, RED),
        "accepted frames": (errors[_get_flags(frames, "accepted")], BLUE),
        "frames the gate used": (errors[_get_flags(frames, "used")], ORANGE),
        "the gate's corrected angles": (errors_deg(frames, "gated"), GREEN),
    }
    if against_truth:
        stages["dead reckoning alone"] = (errors_deg(frames, "reckoned"), GREY)
    figure = go.Figure(
        layout={"xaxis_title": "fraction of frames (%)", "yaxis": _make_log_axis(term), "showlegend": True}
    )
    table: list[Sequence[str]] = [(f"{term.capitalize()} of", "Frames", "Median", "Mean", "95th percentile", "Largest")]
    for name, (values, colour) in stages.items():
        if len(finite := _select_finite(values)):
            _add_sorted_trace(figure, name, finite, colour)
            figures = np.median(finite), finite.mean(), np.percentile(finite, 95), finite.max()
            table.append((name, f"{len(finite):,}", *map(_format_degrees, figures)))
    text = "The gate uses an estimate only if it agrees with the motion since earlier ones. "
    if frames[0].stamp is None:
        text += "Here that motion is the step from one label to the next."
    else:
        text += "Between the frames it uses, it carries the angles on by dead reckoning."
    return Section("Gated against ungated", text, [figure], table)


def _make_time_section(frames: Sequence[FrameResult], against_truth: bool) -> Section:
    term, times, accepted = get_error_term(against_truth), compute_times(frames), _get_flags(frames, "accepted")
    layout = {"xaxis_title": "frame" if frames[0].stamp is None else "time (s)", "showlegend": True}
    angles_figure = go.Figure(layout={**layout, "title": "Angles", "yaxis_title": "degrees"})
    indices = subsample_evenly(len(frames))
    estimates = np.where(accepted[:, None], np.degrees(get_column(frames, "estimate")), np.nan)[indices]
    references = np.degrees(get_column(frames, "reference"))[indices]
    has_reference = np.isfinite(references).any()
    for axis, (name, colour) in enumerate((("pan", BLUE), ("tilt", ORANGE))):
        line = {"color": GREY, "width": 1}
        if has_reference:
            points = _break_at_dropouts(times, indices, references[:, axis])
            angles_figure.add_scatter(**points, name="reference", line=line, showlegend=axis == 0)
        marker = {"color": colour, "size": 4}
        angles_figure.add_scatter(x=times[indices], y=estimates[:, axis], name=name, mode="markers", marker=marker)

    errors_figure = go.Figure(layout={**layout, "title": term.capitalize(), "yaxis": _make_log_axis(term)})
    errors = errors_deg(frames)
    series = (
        ("reckoned", errors_deg(frames, "reckoned") if against_truth else np.empty(0), GREY, "lines"),
        ("gated", errors_deg(frames, "gated"), GREEN, "lines"),
        ("accepted", np.where(accepted, errors, np.nan), BLUE, "markers"),
        ("rejected", np.where(accepted, np.nan, errors), RED, "markers"),
    )
    for name, values, colour, mode in series:
        if len(_select_finite(values)):
            indices, style = _subsample_maxima(values), {"line": {"color": colour, "width": 1.5}, "marker": {"size": 4}}
            points = _break_at_dropouts(times, indices, np.maximum(values[indices], MIN_PLOTTED_ERROR))
            errors_figure.add_scatter(**points, name=name, mode=mode, **style)
    slips = _find_slip_times(frames)
    errors_figure.update_layout(shapes=[_make_time_mark(time) for time in slips[:MAX_POINT_COUNT]])
    text = "The accepted estimates beside the reference." if has_reference else "The accepted estimates."
    text += " Dotted lines mark the slips that the gate found." * bool(slips)
    return Section("Over time", text, [angles_figure, errors_figure] if errors_figure.data else [angles_figure])


def _make_position_sections(frames: Sequence[FrameResult]) -> list[Section]:
    positions, accepted = get_column(frames, "position"), _get_flags(frames, "accepted")
    if np.isnan(positions).all():
        return []
    plan_view = _make_pairs_figure(frames, get_column(frames, "reference_position"), positions, "true")
    plan_view.update_layout(xaxis_title="x (m)", yaxis={"title": "y (m)", "scaleanchor": "x"})
    ranked = go.Figure(layout={"xaxis_title": "fraction of frames (%)", "yaxis_title": "position error (cm)"})
    _add_sorted_trace(ranked, "accepted", 100 * compute_position_errors(frames)[accepted], BLUE)
    return [
        Section(
            "Positions", "Where on the floor each frame was taken.", [plan_view, ranked] if ranked.data else [plan_view]
        )
    ]


def tabulate_rejections(frames: Sequence[FrameResult]) -> list[tuple[str, ...]]:
    """A row of REJECTION_COLUMNS for each kind of rejection, the commonest first."""
    groups: dict[tuple[Rejection, str], list[FrameResult]] = defaultdict(list)
    for frame in frames:
        if frame.rejection:
            groups[frame.rejection, "the gate" if frame.accepted else "the map"].append(frame)
    rows: list[tuple[str, ...]] = []
    for (rejection, stage), group in sorted(groups.items(), key=lambda item: -len(item[1])):
        detail = (group[0].reason or group[0].gate_reason).removeprefix(rejection.label).removeprefix(": ")
        rows.append(
            (rejection.label, stage, f"{len(group):,}", f"{len(group) / len(frames):.1%}", group[0].name, detail)
        )
    return rows


def _make_rejections_section(frames: Sequence[FrameResult]) -> Section:
    if not (rows := tabulate_rejections(frames)):
        return Section("Rejections", "No frame was rejected.")
    text = f"The map accepted {_get_flags(frames, 'accepted').sum():,} of {len(frames):,} frames"
    text += f", and the gate used {_get_flags(frames, 'used').sum():,}." if frames[-1].used is not None else "."
    return Section("Rejections", text, table=[REJECTION_COLUMNS, *rows])


def _make_pairs_figure(
    frames: Sequence[FrameResult], reference: Array, estimate: Array, reference_name: str
) -> go.Figure:
    """(N, 2) references and estimates, joined by lines. A click on the legend shows the rejected frames."""
    figure, accepted = go.Figure(), _get_flags(frames, "accepted")
    distances = np.linalg.norm(estimate - reference, axis=1)
    x, y = reference[subsample_evenly(len(frames))].T
    marker = {"symbol": "circle-open", "size": 8, "color": GREY}
    figure.add_scatter(x=x, y=y, name=reference_name, mode="markers", marker=marker, hoverinfo="skip")
    for name, mask, colour in (("accepted", accepted, BLUE), ("rejected", ~accepted, RED)):
        indices = np.flatnonzero(mask)[_subsample_maxima(distances[mask])]
        visible = True if name == "accepted" or not accepted.any() else "legendonly"
        style = {"legendgroup": name, "visible": visible, "line": {"color": colour, "width": 1}}
        gaps = np.full((len(indices), 2), np.nan)
        x, y = np.stack([reference[indices], estimate[indices], gaps], axis=1).reshape(-1, 2).T
        figure.add_scatter(x=x, y=y, mode="lines", showlegend=False, hoverinfo="skip", **style)
        (x, y), names = estimate[indices].T, [escape_figure_text(frames[index].name) for index in indices]
        figure.add_scatter(x=x, y=y, name=name, mode="markers", marker_size=4, text=names, **style)
    return figure


def _add_sorted_trace(figure: go.Figure, name: str, values: Array, colour: str) -> None:
    ranked = np.maximum(np.sort(_select_finite(values)), MIN_PLOTTED_ERROR)
    if len(ranked):
        indices, mode = subsample_evenly(len(ranked)), "lines" if len(ranked) > 30 else "lines+markers"
        figure.add_scatter(
            x=100 * (indices + 1) / len(ranked), y=ranked[indices], name=name, mode=mode, line_color=colour
        )


def _break_at_dropouts(times: Array, indices: Array, values: Array) -> dict[str, Array]:
    """Returns x and y of the frames at `indices`, with a NaN at each dropout, across which no line is then drawn."""
    breaks = np.flatnonzero(np.diff(compute_segment_ids(times)[indices])) + 1
    return {"x": np.insert(times[indices], breaks, times[indices[breaks]]), "y": np.insert(values, breaks, np.nan)}


def _find_slip_times(frames: Sequence[FrameResult]) -> list[float]:
    return [incident.start for incident in find_incidents(frames) if incident.type == IncidentType.SLIP]


def _make_time_mark(time: float) -> dict[str, object]:
    line = {"color": ORANGE, "dash": "dot", "width": 1.5}
    return {"type": "line", "x0": time, "x1": time, "y0": 0, "y1": 1, "yref": "paper", "line": line}


def subsample_evenly(count: int) -> Array:
    """Up to MAX_POINT_COUNT indices, from the first to the last."""
    return np.linspace(0, count - 1, min(count, MAX_POINT_COUNT)).round().astype(int)


def _subsample_maxima(values: Array) -> Array:
    """The index of the largest value in each of up to MAX_POINT_COUNT intervals."""
    if len(values) <= MAX_POINT_COUNT:
        return np.arange(len(values))
    values = np.nan_to_num(values, nan=-1.0)
    return np.array([part[values[part].argmax()] for part in np.array_split(np.arange(len(values)), MAX_POINT_COUNT)])


def _make_log_axis(term: str) -> dict[str, object]:
    return {"title": f"{term} (°)", "type": "log", "tickformat": "~g", "nticks": 7}


def _get_flags(frames: Sequence[FrameResult], field: str) -> Array:
    return np.array([bool(getattr(frame, field)) for frame in frames])


def _select_finite(values: Array) -> Array:
    return np.asarray(values[np.isfinite(values)])


def _format_degrees(value: float) -> str:
    return f"{value:.{4 if value < 0.01 else 3 if value < 1 else 2}f}°"
