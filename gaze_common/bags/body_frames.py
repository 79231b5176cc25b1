"""Recognises depth images that are stamped with a camera's body frame, as simulators often do."""

from collections.abc import Callable

import numpy as np

from gaze_common.arrays import Array
from gaze_common.kinematics import list_ancestors
from gaze_common.rotations import OPTICAL_TO_BODY

MAX_ROLL = 0.1  # radians, of a camera that counts as upright


def has_optical_descendant(frame: str, parents: dict[str, str], get_pose: Callable[[str], Array | None]) -> bool:
    """Returns whether tf itself marks `frame` as a body frame, which holds at any attitude of the camera.

    `get_pose` returns the 4x4 pose of another frame in `frame`, or None.
    """
    names = (name for name in list(parents) if "optical" in name and frame in list_ancestors(name, parents.get))
    poses = map(get_pose, names)
    return any(pose is not None and np.allclose(pose[:3, :3], OPTICAL_TO_BODY, atol=0.05) for pose in poses)


def is_body_frame(frame: str, poses: list[Array]) -> bool:
    """Returns whether `frame`, at these 4x4 poses in a z-up frame, has x forward instead of z.

    An upright body frame has y level and z upwards; an optical frame has that only if rolled or facing the zenith.
    """
    _, y_heights, z_heights = np.array(poses)[:, 2, :3].T
    return bool("optical" not in frame and (abs(y_heights) < MAX_ROLL).all() and (z_heights > MAX_ROLL).all())
