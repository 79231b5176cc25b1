"""Model discrepancy: the deviation of a real surface from its model that no parameter vector describes."""

import math
from typing import NamedTuple

import numpy as np
from numba import float32

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.compiled import ONE, kernel
from superellipsoid_gaze.shapes.geometry import Superellipsoid


@kernel
def _interpolate_anchors(points: Array, anchors: Array, values: Array) -> tuple[Array, Array]:
    """Returns, for (3, N) points in anchor spacings, a local mean of `values` and the least squared distance."""
    x, y, z = points[0], points[1], points[2]
    total, weights = np.zeros(len(x), np.float32), np.zeros(len(x), np.float32)
    gaps = np.full(len(x), np.float32(1e30))
    for k in range(len(values)):
        u, v, w, value = anchors[0, k], anchors[1, k], anchors[2, k], float32(values[k])
        for i in range(len(x)):
            square = (x[i] - u) * (x[i] - u) + (y[i] - v) * (y[i] - v) + (z[i] - w) * (z[i] - w)
            weight = ONE / ((ONE + square) * (ONE + square) * (ONE + square))
            total[i] += weight * value
            weights[i] += weight
            gaps[i] = min(gaps[i], square)
    for i in range(len(x)):
        total[i] /= weights[i] + float32(1e-30)
    return total, gaps


_RANDOM_WALK_RATE = 2.0  # variance gained for each unit of distance from the seen surface, over the RMS discrepancy
_UNRETURNED_GAIN = 2.0  # error per unit of that distance, over `unreturned_fraction`
_MAX_ERROR_GRADIENT = 0.5  # upper bound of that gain
_BIAS_FRACTION = 0.05  # of the systematic variance that may hide discrepancy
_PATCH_RADIUS = 0.7  # spacings from an anchor that its patch covers
_NORMAL_OFFSET = 0.4  # of the mean semi-axis
_PROBE_SPACING = 0.15  # of the mean semi-axis: the scale on which `occlusion_variances` are interpolated
_GLOBAL_FRACTION = 0.5  # of the mean variance, added everywhere: discrepancy has detail finer than a patch


def _offset_points(shape: Superellipsoid, points: Array) -> Array:
    """Returns (3, N) centred points, offset along the normals to separate the two sides of a thin shape."""
    offsets = _NORMAL_OFFSET * shape.size.mean() * shape.normals(points)
    return np.asarray((shape.project(points) - shape.centre + offsets).T)


def _interpolate_variances(queries: Array, anchors: Array, variances: Array, spacing: float) -> tuple[Array, Array]:
    """Returns, for offset points, a local mean of `variances` and the distance beyond the nearest patch."""
    unit = (1 + _NORMAL_OFFSET) * spacing
    queries, anchors = ((columns / unit).astype(np.float32, order="C") for columns in (queries, anchors))
    local, squares = _interpolate_anchors(queries, anchors, variances / unit**2)
    return local * unit**2, unit * np.maximum(np.sqrt(squares, dtype=float) - _PATCH_RADIUS, 0)


class Discrepancy(NamedTuple):
    """The discrepancy measured on patches of the seen surface. Away from them it grows like a random walk."""

    anchors: Array  # (K, 3) the patches' centres, in the world
    variances: Array  # (K,) their mean square discrepancy
    spacing: float  # between anchors
    unreturned_fraction: float  # fraction of the model's surface that was unoccluded, yet gave no return
    extrapolation_weight: float = 1.0  # of the covariance and of the random walk, in U
    occlusion_variances: Array = np.empty(0)  # at the shape's `surface(K)`: from the unobserved space next to it

    def compute_variance(self, shape: Superellipsoid, points: Array, bias_sigma: float) -> Array:
        """Returns the variance at (N, 3) points on the surface of `shape`, with the sensor's systematic error."""
        queries = _offset_points(shape, points)
        local, gaps = _interpolate_variances(queries, _offset_points(shape, self.anchors), self.variances, self.spacing)
        gradient = min(_UNRETURNED_GAIN * self.unreturned_fraction, _MAX_ERROR_GRADIENT)
        rate = self.extrapolation_weight * _RANDOM_WALK_RATE * self.estimate_roughness(bias_sigma)
        variance = (
            local + _GLOBAL_FRACTION * self.variances.mean() + bias_sigma**2 + rate * gaps + (gradient * gaps) ** 2
        )
        if len(self.occlusion_variances):
            probes = _offset_points(shape, shape.surface(len(self.occlusion_variances)).points)
            spacing = _PROBE_SPACING * float(shape.size.mean())
            variance += _interpolate_variances(queries, probes, self.occlusion_variances, spacing)[0]
        return np.asarray(variance)

    def estimate_roughness(self, bias_sigma: float) -> float:
        """Returns the RMS discrepancy, with the part that the sensor's systematic error may hide."""
        return math.sqrt(self.variances.mean() + _BIAS_FRACTION * bias_sigma**2)
