"""A result as a direction in space, for the nodes' messages and for bags that are written without ROS."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import compute_head_rotation, make_pose_matrix
from pan_tilt_pose.pose import Estimate, Fused

LENGTH = 1.0  # metres
ELLIPSE_SIGMAS = 2.45  # the radius of a 95% ellipse
MAX_HALF_ANGLE = 0.8  # radians of half angle; an unknown pose is drawn this wide
RIM_PHASES = np.linspace(0, 2 * np.pi, 25)
LINE_LIST, TRIANGLE_LIST = 5, 11  # of visualization_msgs/Marker


class DirectionShape(NamedTuple):
    """The content of a marker."""

    namespace: str
    marker_type: int
    scale: float
    points: list[Array]
    colour: dict[str, float]  # r, g, b and a


def compute_direction(result: Estimate | Fused, label_signs: Sequence[int], pan_offset: float) -> tuple[Array, Array]:
    """Returns the 4x4 pose of the camera's body frame (x forward), and its 6x6 covariance about the fixed axes.

    `pan_offset` is added to pan, and `label_signs` then turn the angles into pan left and tilt up.
    """
    pan, tilt = label_signs[0] * (result.pan + pan_offset), label_signs[1] * result.tilt
    position, covariance = np.zeros(3), np.zeros((6, 6))
    if result.position is not None:
        position[:2], covariance[:2, :2] = result.position, result.position_covariance
    joint_axes = np.array([[0.0, 0.0, 1.0], [math.sin(pan), -math.cos(pan), 0.0]]).T * label_signs
    covariance[3:, 3:] = joint_axes @ result.covariance @ joint_axes.T
    return make_pose_matrix(compute_head_rotation(pan, tilt), position), covariance


def compute_direction_shapes(result: Estimate | Fused, label_signs: Sequence[int]) -> list[DirectionShape]:
    """Namespaces: seen (green; amber if rejected), cone (the 95% region) and, from the gate, reckoned (grey)."""
    angles = np.array([result.pan, result.tilt])
    apex = np.zeros(3) if result.position is None else np.append(result.position, 0.0)

    def compute_tip(pan_tilt: Array) -> Array:
        return np.asarray(apex + LENGTH * compute_head_rotation(*pan_tilt * label_signs)[:, 0])

    variances, axes = np.linalg.eigh(result.covariance)
    radii = np.minimum(ELLIPSE_SIGMAS * np.sqrt(np.abs(variances)), MAX_HALF_ANGLE)
    rim = [compute_tip(angles + axes @ (radii * (np.cos(phase), np.sin(phase)))) for phase in RIM_PHASES]
    cone = [corner for start, end in pairwise(rim) for corner in (apex, start, end)]
    colour = dict(zip("rgb", (0.1, 0.85, 0.35) if result.accepted else (1.0, 0.65, 0.1), strict=True))
    shapes = [DirectionShape("seen", LINE_LIST, 0.008, [apex, compute_tip(angles)], colour | {"a": 1.0})]
    if isinstance(result, Fused):
        grey = dict.fromkeys("rgb", 0.6) | {"a": 1.0}
        shapes.append(DirectionShape("reckoned", LINE_LIST, 0.005, [apex, compute_tip(angles - result.offset)], grey))
    return [*shapes, DirectionShape("cone", TRIANGLE_LIST, 1.0, cone, colour | {"a": 0.3})]
