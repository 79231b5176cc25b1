"""Validation and linear algebra for arrays of points."""

import math

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from superellipsoid_gaze.shapes.compiled import inlined


def validate_array(value: object, shape: tuple[int, ...], name: str) -> Array:
    """Returns a float64 copy of `value`. Raises GazeError unless it is finite and has this `shape`."""
    array = np.array(value, float)
    if array.shape != shape or not all(map(math.isfinite, array.ravel().tolist())):
        raise GazeError(f"{name} must be {'x'.join(map(str, shape))} finite numbers, not {array.tolist()!s:.80}")
    return array


def as_points(points: Array) -> Array:
    """Converts (..., 3) coordinates to the (N, 3) float64 array that kernels take; copies only if it must."""
    array = np.ascontiguousarray(points, float)
    if array.size and array.shape[-1] != 3:
        raise GazeError(f"points must have the shape (N, 3), not {array.shape}")
    return (array if array.flags.writeable else array.copy()).reshape(-1, 3)


def compute_norms(vectors: Array) -> Array:
    """Returns the norms of (N, 3) vectors; several times faster than `np.linalg.norm`."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)))


def dot_rows(a: Array, b: Array) -> Array:
    """Returns the dot products along the last axis."""
    return np.asarray(np.einsum("...i,...i->...", a, b))


def thin_points(points: Array, spacing: float) -> Array:
    """Returns the first of the points in each voxel of side `spacing`."""
    keys = np.floor(points / spacing).astype(np.int64) @ np.array([1 << 42, 1 << 21, 1])
    return np.asarray(points[np.unique(keys, return_index=True)[1]])


def compute_principal_axes(points: Array) -> tuple[Array, Array]:
    """Returns the mean, and the axes as columns by increasing variance; signed by skewness, to be equivariant."""
    mean = points.mean(axis=0)
    centred = points - mean
    axes = np.linalg.eigh(centred.T @ centred)[1]
    local = centred @ axes
    return mean, axes * np.where(np.einsum("ij,ij,ij->j", local, local, local) < 0, -1, 1)


@inlined
def subtract_rows(array: Array, i: int, j: int) -> tuple[float, float, float]:
    """Returns row `i` minus row `j` of an (N, 3) array."""
    return array[i, 0] - array[j, 0], array[i, 1] - array[j, 1], array[i, 2] - array[j, 2]


@inlined
def dot_row(array: Array, i: int, vector: tuple[float, float, float]) -> float:
    return array[i, 0] * vector[0] + array[i, 1] * vector[1] + array[i, 2] * vector[2]  # type: ignore[no-any-return]
