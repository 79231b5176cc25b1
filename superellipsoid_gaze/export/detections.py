"""Each object as an oriented box with the covariance of its pose."""

from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import make_pose_matrix
from superellipsoid_gaze.scene.scene import Body


class Detection(NamedTuple):
    pose: Array  # 4x4: the box's centre, with the axes of the object's first part
    size: Array  # (3,) full side lengths
    covariance: Array  # 6x6 as in ROS: position, then rotation about the fixed axes
    class_name: str  # "vessel" or "object"
    score: float  # the fraction of the points that lie on the first part


def build_detection(body: Body) -> Detection:
    """The box is taken to move rigidly with the first part, which is the best observed."""
    main = body.parts[0]
    directions = np.vstack([main.rotation.T, -main.rotation.T])
    extents = np.max([p.compute_extent(directions) + directions @ (p.centre - main.centre) for p in body.parts], axis=0)
    lever = main.rotation @ (extents[:3] - extents[3:]) / 2
    jacobian = np.block([[np.cross(main.rotation.T, lever).T, np.eye(3)], [main.rotation, np.zeros((3, 3))]])
    covariance = jacobian @ main.covariance[5:, 5:] @ jacobian.T
    covariance[:3, :3] += main.bias_sigma**2 * np.eye(3)
    class_name = "object" if all(part.cavity is None for part in body.parts) else "vessel"
    pose = make_pose_matrix(main.rotation, main.centre + lever)
    return Detection(pose, extents[:3] + extents[3:], covariance, class_name, 1 - float(main.outlier_fraction))
