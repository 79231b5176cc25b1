"""Which views to keep, and where a survey has gaps."""

import math

import numpy as np
from scipy.spatial import KDTree

from gaze_common.arrays import Array
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.calibration.rig import Rig, compute_directions

MAX_KEYFRAME_DISTANCE = 0.4  # view angles; a direction further from every keyframe is in a gap


def compute_label_directions(labels: Array) -> Array:
    """Returns unit vectors that differ where the (N, 2) labels do, whichever tilt label is level."""
    return compute_directions(labels - (0.0, (labels[:, 1].min() + labels[:, 1].max()) / 2))


def sample_farthest_points(directions: Array, spacing: float, max_count: int) -> Array:
    """Returns indices of unit vectors, each the farthest from those before it, until all are within `spacing`."""
    indices, distances = [int(np.argmin(directions @ directions.mean(axis=0)))], np.full(len(directions), np.inf)
    while len(indices) < max_count:
        distances = np.minimum(distances, np.linalg.norm(directions - directions[indices[-1]], axis=1))
        if distances.max() <= spacing:
            break
        indices.append(int(distances.argmax()))
    return np.array(indices)


def find_pan_range(pans: Array, view_angle: float) -> tuple[float, float]:
    """Returns the first pan and the extent of the shortest arc that holds `pans`; a revolution if they leave no gap."""
    pans = np.sort(pans % math.tau)
    gaps = np.diff(pans, append=pans[0] + math.tau)
    return float(pans[(gaps.argmax() + 1) % len(pans)]), math.tau - float(
        gaps.max() if gaps.max() > view_angle else 0.0
    )


def find_coverage_gaps(rig: Rig, orientations: Array) -> Array:
    """Returns (N, 2) labels within the survey's range that are far from all `orientations`, the farthest first."""
    labels, step = rig.to_labels(orientations), 0.1 * rig.view_angle
    start, extent = find_pan_range(labels[:, 0], rig.view_angle)
    pans = start + np.arange(0, extent + step / 2, step)
    tilts = np.arange(labels[:, 1].min(), labels[:, 1].max() + step / 2, step)
    centre = (labels[:, 0].min() + labels[:, 0].max()) / 2
    grid = np.stack(np.meshgrid(centre + wrap_angle(pans - centre), tilts), axis=-1).reshape(-1, 2)

    directions, indices = compute_directions(rig.to_orientations(grid)), []
    cosines = 1 - KDTree(compute_directions(orientations)).query(directions)[0] ** 2 / 2
    while cosines.min() < math.cos(MAX_KEYFRAME_DISTANCE * rig.view_angle):
        indices.append(int(cosines.argmin()))
        cosines = np.maximum(cosines, directions @ directions[indices[-1]])
    return grid[indices]
