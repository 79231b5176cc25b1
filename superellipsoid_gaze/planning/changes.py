"""Detects scene changes in front of a resting sensor, and tells them from transient occlusions."""

from enum import Enum, auto

import numpy as np

from superellipsoid_gaze.sensing.free_space import FreeSpace
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.shapes.vectors import compute_norms

CHANGED_FRACTION = 0.003  # of a frame's points
DEPTH_TOLERANCE = 0.02  # metres, plus as much per metre of range
SPARSE_FRACTION = 0.05  # of another scan's point count, below which a scan is mostly dropout


class Change(Enum):
    NONE = auto()
    ADDED = auto()  # new surface only: an added object or an occluder. The earlier surface may still be behind it
    REMOVED = auto()  # rays now pass through the earlier surface


CONFIRMATION_TIME = {Change.REMOVED: 1.0, Change.ADDED: 10.0}  # seconds for which the changed scene must be static


def violates_free_space(scan: Scan, observer: Scan) -> bool:
    """Returns whether a significant fraction of `scan` lies in space that the rays of `observer` passed through."""
    points = scan.points[:: len(scan.points) // 10_000 + 1]
    tolerance = DEPTH_TOLERANCE * (1 + compute_norms(points - observer.origin))
    return bool(np.mean(FreeSpace([observer]).compute_clearance(points) > tolerance) > CHANGED_FRACTION)


def classify_change(before: Scan, after: Scan) -> Change:
    """Compares two non-blank scans from one pose. Lost returns alone are no change."""
    if len(after.points) < SPARSE_FRACTION * len(before.points):
        return Change.NONE
    if violates_free_space(before, after):
        return Change.REMOVED
    if len(after.points) > 1.2 * len(before.points) + 200 or violates_free_space(after, before):
        return Change.ADDED
    return Change.NONE


def is_same_scene(first: Scan, second: Scan) -> bool:
    """Returns whether neither of two scans from one pose shows surface that the other lacks."""
    return classify_change(first, second) is classify_change(second, first) is Change.NONE


class ChangeDetector:
    """Compares the frames from one pose with a reference frame."""

    def __init__(self, reference: Scan) -> None:
        self.reference = reference
        self._pending: tuple[Scan, float] | None = None  # the first frame of the present static state, and its time

    def confirm_change(self, scan: Scan, time: float) -> Change:
        """Returns the change once the scene has been static for its CONFIRMATION_TIME. `time` is in seconds."""
        change = classify_change(self.reference, scan)
        if change is Change.NONE:
            self._pending = None
        elif self._pending is None or not is_same_scene(self._pending[0], scan):
            self._pending = scan, time
        elif time - self._pending[1] >= CONFIRMATION_TIME[change]:
            return change
        return Change.NONE
