"""What went wrong in a series of frames: slips, dropouts, faults and runs of rejected frames."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby

import numpy as np

from gaze_common.arrays import Array
from gaze_common.limits import MAX_BACKWARD_TIME_STEP
from pan_tilt_pose.results import FrameResult, get_column
from pan_tilt_pose.stream import FRAME_TIMEOUT, SLIP_GAP

MIN_DROPOUT_PERIODS = 4  # of the median frame period


class IncidentType(StrEnum):
    SLIP = "slip"
    DROPOUT = "dropout"
    FAULT = "fault"
    REJECTION = "rejection"


@dataclass(frozen=True)
class Incident:
    type: IncidentType
    start: float  # as from `compute_times`
    end: float
    detail: str  # for a rejection, its label


def compute_times(frames: Sequence[FrameResult]) -> Array:
    """Seconds from the first frame, running on where the stamps start again; for a directory, the frames' numbers."""
    if frames[0].stamp is None:
        return np.arange(len(frames))
    stamps = np.array([frame.stamp for frame in frames], float)
    steps = np.diff(stamps, prepend=stamps[0])
    return np.cumsum(np.where(steps < -MAX_BACKWARD_TIME_STEP, 0, steps))


def compute_segment_ids(times: Array) -> Array:
    """Returns the number of dropouts before each frame."""
    steps = np.diff(times, prepend=times[0])
    period = np.median(steps[1:]) if len(steps) > 1 else 0.0
    return np.cumsum(steps > max(FRAME_TIMEOUT, MIN_DROPOUT_PERIODS * period))


def find_incidents(frames: Sequence[FrameResult]) -> list[Incident]:
    """Returns the incidents in the order of their start."""
    times = compute_times(frames)
    segment_ids = compute_segment_ids(times)
    incidents = list(_find_slips(frames, times))
    for index in np.flatnonzero(np.diff(segment_ids)):
        incidents.append(Incident(IncidentType.DROPOUT, times[index], times[index + 1], "no frames"))
    for incident_type, details in (
        (IncidentType.FAULT, [frame.fault for frame in frames]),
        (IncidentType.REJECTION, [frame.rejection.label if frame.rejection else "" for frame in frames]),
    ):
        # The numbers in a fault's text change while it lasts.
        keys = zip(segment_ids, (re.sub(r"[-+\d.]+", "0", detail) for detail in details), strict=True)
        start = 0
        for (_, text), run in groupby(keys):
            end = start + sum(1 for _ in run)
            if text:
                incidents.append(Incident(incident_type, times[start], times[end - 1], details[start]))
            start = end
    return sorted(incidents, key=lambda incident: incident.start)


def _find_slips(frames: Sequence[FrameResult], times: Array) -> Iterator[Incident]:
    """The gate may confirm one slip on several frames, each with a part of its size."""
    indices = np.flatnonzero([frame.slipped for frame in frames])
    for run in np.split(indices, np.flatnonzero(np.diff(times[indices], prepend=-np.inf) >= SLIP_GAP))[1:]:
        pan, tilt = np.degrees(np.nansum(get_column([frames[index] for index in run.tolist()], "slip"), axis=0))
        yield Incident(IncidentType.SLIP, times[run[0]], times[run[-1]], f"pan {pan:+z.2f}°, tilt {tilt:+z.2f}°")
