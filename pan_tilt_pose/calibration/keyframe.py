"""A stored view, with its orientation and its depth."""

import math
from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array
from gaze_common.kernels import compile_kernel
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.calibration.rig import Rig

DEPTH_CELL_SIZE = 20  # pixels of the reduced image that share an inverse depth


@dataclass(frozen=True, eq=False)
class Keyframe:
    image: Array  # reduced
    orientation: Array  # (3,)
    covariance: Array  # 2x2, of its true pan and tilt in the labels' frame
    inverse_depth: Array  # of each depth cell: the scene's mean distance over the cell's
    layer: int = 0  # keyframes of one direction in different appearances, such as day and night, are in different ones

    @classmethod
    def from_image(cls, image: Array, orientation: Array, covariance: Array, layer: int = 0) -> "Keyframe":
        """Returns a keyframe whose depth is unknown, and therefore uniform."""
        return cls(image, orientation, covariance, np.ones(get_depth_grid_shape(image), np.float32), layer)


def compute_angular_distance(a: Array, b: Array, rig: Rig) -> float:
    """Returns the distance between two nearby orientations, in view angles."""
    (pan, tilt, *_), (other_pan, other_tilt, *_) = a.tolist(), b.tolist()
    return math.hypot(wrap_angle(pan - other_pan) * math.cos(tilt), tilt - other_tilt) / rig.view_angle


@compile_kernel()
def find_nearest_direction(directions: Array, pan: float, tilt: float) -> tuple[int, float]:
    """Returns the index of the nearest of (N, 3) unit vectors, and the angle to it."""
    x, y, z = math.cos(pan) * math.cos(tilt), math.sin(pan) * math.cos(tilt), math.sin(tilt)
    nearest, max_cosine = 0, -1.0
    for index in range(len(directions)):
        cosine = directions[index, 0] * x + directions[index, 1] * y + directions[index, 2] * z
        if cosine > max_cosine:
            nearest, max_cosine = index, cosine
    return nearest, math.acos(min(max_cosine, 1.0))


def compute_ownership_mask(rays: Array, rotations: Array, index: int) -> Array:
    """Returns which of keyframe `index`'s (..., 3) rays lie nearer to its optical axis than to any other keyframe's.

    `rotations` are the (N, 3, 3) of all keyframes. A NaN ray belongs to none.
    """
    axes = rotations[..., 2] @ rotations[index]
    return np.asarray(np.isfinite(rays[..., 0]) & ((rays @ axes.T).argmax(axis=-1) == index))


def get_depth_grid_shape(image: Array) -> tuple[int, int]:
    return -(-image.shape[0] // DEPTH_CELL_SIZE), -(-image.shape[1] // DEPTH_CELL_SIZE)


def compute_cell_indices(image: Array, pixels: Array) -> Array:
    """Returns the indices of (N, 2) pixels into the flattened depth grid."""
    columns, rows = (pixels // DEPTH_CELL_SIZE).astype(int).T
    return np.asarray(rows * get_depth_grid_shape(image)[1] + columns)
