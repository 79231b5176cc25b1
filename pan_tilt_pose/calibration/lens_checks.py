"""Whether a lens is plausible, and how far the images contradict a supplied one."""

import math
from collections.abc import Sequence

import numpy as np

from gaze_common.camera import Camera
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.rig import Rig, compute_directions

# In image widths, between a supplied lens and the one that the images give.
MAX_EXACT_DISCREPANCY = 0.002  # up to which the supplied one is used unchanged
MAX_LENS_DISCREPANCY = 0.01  # above which it is not used
TYPICAL_DISTANCE = 0.4  # view angles; in a dense survey, a frame is seldom further from its keyframe
MIN_RAY_COSINE = 5**-0.5  # 63 degrees off the axis; further out, few matches constrain a self-calibrated lens


def compute_lens_discrepancy(supplied: Camera, rig: Rig) -> float:
    """Returns the RMS distance between the two lenses' projections of the same rays, in image widths.

    A common shift is ignored, since the mount's angles absorb it. So is a longer focal length that stands in for a
    lens ahead of the axes, since images hardly distinguish the two.
    """
    pixels = np.mgrid[0 : supplied.width : 17j, 0 : supplied.height : 13j].reshape(2, -1).T
    rays = rig.camera.compute_unit_rays(pixels)
    is_central = rays[:, 2] > MIN_RAY_COSINE
    residuals = (supplied.project_points(rays * (1, 1, zoom)) - pixels for zoom in (1, 1 + rig.lens_offset[2]))
    return min(float(np.linalg.norm(np.nanstd(each[is_central], axis=0))) for each in residuals) / supplied.width


def is_scale_observable(keyframes: Sequence[Keyframe], rig: Rig) -> bool:
    """Whether most keyframes overlap another so far that a change of scale can be distinguished from parallax."""
    directions = compute_directions(np.array([keyframe.orientation for keyframe in keyframes]))
    close_counts = np.sum(directions @ directions.T > math.cos(TYPICAL_DISTANCE * rig.view_angle), axis=1)
    return bool(np.median(close_counts) > 1)


def compute_pincushion(camera: Camera) -> float:
    """Returns the fraction by which distortion moves the image's corner outwards; NaN if the corner has no ray."""
    x, y, _ = camera.compute_plane_points(np.zeros((1, 2)))[0]
    return float(np.hypot(camera.cx, camera.cy) / np.hypot(camera.fx * x, camera.fy * y) - 1)
