"""The result of each frame of an evaluation, and those results as a CSV file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.formats.tables import write_csv
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.pose import Estimate, Fused, Rejection


@dataclass(frozen=True)
class FrameResult:
    """Angles are (2,) pan and tilt in radians, positions (2,) x and y in metres. None means unknown."""

    name: str
    accepted: bool
    reason: str
    estimate: Array | None  # from the frame alone; the best guess if it was rejected
    reference: Array | None = None  # what it is compared with: the truth, a label or the joint states
    stamp: float | None = None  # seconds; None for the images of a directory
    sigma: Array | None = None
    reckoned: Array | None = None
    gated: Array | None = None  # the gate's corrected angles
    used: bool | None = None  # whether the gate used the estimate
    gate_reason: str = ""  # why not
    slipped: bool = False  # the gate confirmed a slip on this frame
    region: str = ""
    position: Array | None = None
    gated_position: Array | None = None
    reference_position: Array | None = None
    rejection: Rejection | None = None  # by the map, or else by the gate
    slip: Array | None = None  # how far the offset moved, if `slipped`
    fault: str = ""  # as in `Fused`
    zoom: float | None = None  # the head's setting, from the frame alone
    gated_zoom: float | None = None


def make_frame_result(name: str, estimate: Estimate, fused: Fused | None = None) -> FrameResult:
    """The map's and any gate's results for a frame; the caller adds the reference."""
    result = FrameResult(
        name,
        estimate.accepted,
        estimate.reason,
        estimate.pose.angles,
        sigma=np.sqrt(estimate.covariance.diagonal()),
        rejection=estimate.rejection,
        region=estimate.region,
        position=estimate.position,
        zoom=estimate.zoom,
    )
    if fused is None:
        return result
    return replace(
        result,
        estimate=estimate.shift_pan(-fused.base_yaw).pose.angles,
        gated=np.array([fused.pan, fused.tilt]) if fused.calibrated else None,
        used=fused.accepted,
        gate_reason=fused.reason,
        rejection=estimate.rejection or fused.rejection,
        slipped=fused.slip is not None,
        slip=fused.slip,
        fault=fused.fault,
        gated_zoom=fused.zoom,
        gated_position=fused.position if fused.calibrated else None,
    )


def get_column(frames: Sequence[FrameResult], field: str) -> Array:
    """(N, 2) of one field of angles or positions, NaN where it is unknown."""
    values = (getattr(frame, field) for frame in frames)
    return np.array([(np.nan, np.nan) if value is None else value for value in values], float).reshape(-1, 2)


def compute_offsets(frames: Sequence[FrameResult], field: str = "estimate") -> Array:
    """(N, 2) radians from the reference to one field of angles, wrapped to [-pi, pi)."""
    return wrap_angle(get_column(frames, field) - get_column(frames, "reference"))


def errors_deg(frames: Sequence[FrameResult], field: str = "estimate") -> Array:
    """(N,) lengths of `compute_offsets`."""
    return np.degrees(np.linalg.norm(compute_offsets(frames, field), axis=1))


def compute_position_errors(frames: Sequence[FrameResult]) -> Array:
    """(N,) metres."""
    return np.asarray(np.linalg.norm(get_column(frames, "position") - get_column(frames, "reference_position"), axis=1))


def get_error_term(against_truth: bool) -> str:
    """Joint states may be wrong themselves, so a difference from them is not called an error."""
    return "error" if against_truth else "disagreement"


def write_results(path: Path, frames: Sequence[FrameResult], against_truth: bool) -> None:
    """A row for each frame. Columns that no frame has a value for are left out."""
    term = get_error_term(against_truth)
    columns: dict[str, list] = {
        "frame": [frame.name for frame in frames],
        "stamp": _format_cells(np.array([frame.stamp for frame in frames], float)),
        "accepted": [int(frame.accepted) for frame in frames],
        "reason": [frame.reason for frame in frames],
        "region": [frame.region or None for frame in frames],
    }
    for field in ("estimate", "sigma", "reference", "reckoned", "gated"):
        prefix = "" if field == "estimate" else f"{field}_"
        columns[f"{prefix}pan_deg"], columns[f"{prefix}tilt_deg"] = _format_cells(
            np.degrees(get_column(frames, field)).T
        )
    columns[f"{term}_deg"] = _format_cells(errors_deg(frames))
    columns[f"gated_{term}_deg"] = _format_cells(errors_deg(frames, "gated"))
    columns["used_by_gate"] = [None if frame.used is None else int(frame.used) for frame in frames]
    columns["gate_reason"] = [None if frame.used is None else frame.gate_reason for frame in frames]
    columns["slip"] = [None if frame.gated is None else int(frame.slipped) for frame in frames]
    for field in ("position", "gated_position", "reference_position"):
        prefix = field.removesuffix("position")
        columns[f"{prefix}x_m"], columns[f"{prefix}y_m"] = _format_cells(get_column(frames, field).T)
    columns["position_error_m"] = _format_cells(compute_position_errors(frames))
    for field in ("zoom", "gated_zoom"):
        columns[field] = _format_cells(np.array([getattr(frame, field) for frame in frames], float))
    columns = {name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)}
    write_csv(path, list(columns), zip(*columns.values(), strict=True))


def _format_cells(values: Array) -> list:
    cells = values.round(6).astype(object)
    cells[np.isnan(values)] = None
    return list(cells.tolist())
