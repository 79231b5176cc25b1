"""The views of a sweep, and their order. Radians; a view is pan, tilt and, in a zoom sweep, zoom."""

import math
from collections.abc import Sequence

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError

APPROACH_DISTANCE = math.radians(3.0)  # more than any head's backlash
MAX_VIEW_COUNT = 20_000
ZOOM_VIEW_COUNT = 2  # at each setting but the lowest


def plan_grid_views(ranges: Array, limits: Array, step: float) -> Array:
    """(N, 2) views at most `step` apart over the part of `ranges` within `limits`, both (lowest, highest) pairs.

    Rows run in alternate directions, and every other row is visited on the way down. So neighbouring views are
    approached from opposite sides on both axes, which makes backlash observable in training.
    """
    low, high = np.maximum(ranges[0], limits[0]), np.minimum(ranges[1], limits[1])
    for axis, name in enumerate(("pan", "tilt")):
        if not low[axis] <= high[axis]:
            limits_text = " to ".join(f"{limit:.1f}" for limit in np.degrees(limits[:, axis]))
            raise GazeError(f"{name}_range_deg must be increasing and overlap the head's limits, {limits_text}")
    counts = np.ceil((high - low) / step - 1e-6).astype(int) + 1
    if counts.prod() > MAX_VIEW_COUNT:
        raise GazeError(
            f"the grid has {counts.prod():,} views, more than the limit of {MAX_VIEW_COUNT:,}: raise step_deg"
        )
    pans, tilts = map(np.linspace, low, high, counts)
    rows = [*tilts[::2], *tilts[1::2][::-1]]
    return np.array([(pan, tilt) for row, tilt in enumerate(rows) for pan in pans[:: (-1) ** row]])


def add_zoom_views(views: Array, zooms: Sequence[float]) -> Array:
    """(M, 3): the grid at the lowest setting, then its most central views at each other one, for the zoom curve."""
    lowest, *others = sorted(set(zooms))
    central = views[np.argsort(np.linalg.norm(views - views.mean(axis=0), axis=1), kind="stable")[:ZOOM_VIEW_COUNT]]
    return np.array([*((*view, lowest) for view in views), *((*view, zoom) for view in central for zoom in others)])


def compute_approach_point(views: Array, index: int, limits: Array) -> Array:
    """Returns the angles to start from, so that the backlash at this view is that of an uninterrupted sweep."""
    directions = np.ones(views.shape[1])
    for move in np.sign(np.diff(views[: index + 1], axis=0)):
        directions = np.where(move, move, directions)
    return np.clip(views[index] - APPROACH_DISTANCE * directions, *limits)
