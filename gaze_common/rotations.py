"""Rotations and rigid poses. Body frames are x forward, y left, z up; optical frames z forward, x right, y down.

SciPy has most of this, but importing it would cost every node and command 0.3 s and 40 MB.
"""

import math

import numpy as np

from gaze_common.arrays import Array

OPTICAL_TO_BODY = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])


def wrap_angle[Angles: (float, Array)](angles: Angles) -> Angles:
    """The same angles in [-pi, pi)."""
    return (angles + math.pi) % math.tau - math.pi


def compute_head_rotation(pan: float, tilt: float, roll: float = 0.0) -> Array:
    """Camera body frame to head base. Pan is positive left, tilt positive up, roll about the line of sight."""
    cp, sp, ct, st, cr, sr = (f(angle) for angle in (pan, tilt, roll) for f in (math.cos, math.sin))
    return np.array(
        [
            [cp * ct, -sp * cr - cp * st * sr, sp * sr - cp * st * cr],
            [sp * ct, cp * cr - sp * st * sr, -cp * sr - sp * st * cr],
            [st, ct * sr, ct * cr],
        ]
    )


def compute_head_angles(rotation: Array) -> tuple[float, float, float]:
    """Pan, tilt and roll of a matrix from `compute_head_rotation`, with tilt in [-pi/2, pi/2]."""
    (xx, _, _), (yx, _, _), (zx, zy, zz) = rotation
    return math.atan2(yx, xx), math.atan2(zx, math.hypot(xx, yx)), math.atan2(zy, zz)


def make_pose_matrix(rotation: Array, position: Array) -> Array:
    """The 4x4 transform that rotates, then moves to `position`."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, position
    return pose


def look_at(position: Array, target: Array) -> Array:
    """The 4x4 pose of an upright optical frame at `position` that faces `target`, in a frame with z up."""
    x, y, z = np.subtract(target, position)
    return make_pose_matrix(
        compute_head_rotation(math.atan2(y, x), math.atan2(z, math.hypot(x, y))) @ OPTICAL_TO_BODY, position
    )


def rotation_from_quaternion(quaternion: Array) -> Array:
    """The 3x3 matrix of a non-zero (x, y, z, w) quaternion."""
    x, y, z, w = quaternion / np.linalg.norm(quaternion)
    cross = np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])
    return np.asarray(np.eye(3) + 2 * w * cross + 2 * cross @ cross)


def quaternion_from_rotation(rotation: Array) -> Array:
    """The unit (x, y, z, w) quaternion of a 3x3 rotation, with w >= 0."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation
    outer = np.array(  # 4 q q'; its strongest row is the best conditioned multiple of q
        [
            [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
            [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
            [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
            [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
        ]
    )
    row = outer[np.argmax(outer.diagonal())]
    return np.asarray(row / math.copysign(np.linalg.norm(row), row[3]))
