"""The angles that bring a pixel of a located frame to the centre of the image."""

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.methods.equirectangular import compute_view_angles
from pan_tilt_pose.pose import Estimate

ITERATION_COUNT = 8


def compute_centring_labels(rig: Rig, estimate: Estimate, pixel: Array) -> Array:
    """Returns pan and tilt, with pan within half a revolution of the estimate's.

    For a lens off the axes, the point is taken to be at the scene's mean distance.
    """
    camera = estimate.camera
    if camera is None or estimate.roll is None or not estimate.refined:
        raise GazeError(
            f"cannot look at a pixel of a frame that was not located: {estimate.reason or 'it has no lens'}"
        )
    size = np.array([camera.width, camera.height])
    if pixel.shape != (2,) or not ((pixel >= -0.5) & (pixel <= size)).all():
        raise GazeError(
            f"pixel must be (u, v) within the {camera.width}x{camera.height} frame, but is {pixel.tolist()}"
        )
    point, centre = camera.compute_unit_rays(np.array([pixel, (size - 1) / 2])) + rig.lens_offset
    if not np.isfinite(point).all():
        raise GazeError(f"pixel {pixel.tolist()} is outside the lens's image circle")
    orientation = np.array([*rig.to_orientations(estimate.pose.angles)[:2], estimate.roll])
    target = compute_view_angles(rig.compute_rotation(orientation) @ point)
    for _ in range(ITERATION_COUNT):
        orientation[:2] += wrap_angle(target - compute_view_angles(rig.compute_rotation(orientation) @ centre))
    return rig.to_labels(orientation)
