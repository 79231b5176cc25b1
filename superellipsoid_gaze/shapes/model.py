"""A fitted superellipsoid with its uncertainty."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from superellipsoid_gaze.shapes.discrepancy import Discrepancy
from superellipsoid_gaze.shapes.gauge import PARAMETER_COUNT, evaluate_gauge
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.vectors import as_points, compute_norms

_MAX_DISCREPANCY, _MAX_NOISE = 0.045, 0.15  # of the mean semi-axis
_MIN_ERROR_SIGMAS = 1.5  # of the bias: less is usual for a real sensor, and no exception
_MAX_OUTLIERS = 0.6  # of the points
_MAX_VIOLATION, _MAX_UNRETURNED = 0.1, 0.15  # of the surface


def compute_confidence_radius(confidence: float, dof: int) -> float:
    """Returns sqrt(dX^2): the Mahalanobis radius that contains `confidence` of a Gaussian in `dof` dimensions."""
    if not 0 < confidence < 1:
        raise GazeError(f"confidence must lie between 0 and 1, not {confidence}")
    if dof == 1:
        return NormalDist().inv_cdf((1 + confidence) / 2)
    from scipy.special import chdtri  # slow to import, and the pointwise shell does without

    return math.sqrt(chdtri(dof, 1 - confidence))


class Alternative(NamedTuple):
    """An alternative hypothesis: another shape that explains the points, and its probability against the model."""

    shape: Superellipsoid
    probability: float


@dataclass(frozen=True, eq=False)
class Model(Superellipsoid):
    """Lengths are in the units of the scans."""

    covariance: Array  # 11x11: size, (e1, e2), body-frame rotation vector, world position
    noise: float = 0.0  # standard deviation of a typical point's range
    discrepancy_rms: float = 0.0  # RMS distance between the observed surface and the model, excluding noise
    outlier_fraction: float = 0.0  # fraction of the points that lie on no surface
    violation_fraction: float = 0.0  # fraction of the surface that lies in observed free space
    flat: bool = False  # the points lie in one plane, noise aside
    textbook: bool = False  # U is the source's radial one, from `covariance` alone
    discrepancy: Discrepancy | None = None  # with the alternatives, what the honest shell adds to `covariance`
    alternatives: tuple[Alternative, ...] = ()
    bias_sigma: float = 0.0  # standard deviation of the sensor's systematic error, which no number of points reduces
    cavity: Superellipsoid | None = None  # the solid that a `HollowModel` subtracts

    @property
    def outer(self) -> Superellipsoid:
        """The superellipsoid of `size`, `exponents` and `pose`, with no cavity."""
        return self

    @property
    def poorly_described(self) -> bool:
        """Whether the discrepancy, the noise or the outlier fraction exceeds its bound."""
        size, floor = self.size.mean(), _MIN_ERROR_SIGMAS * self.bias_sigma
        is_inaccurate = self.discrepancy_rms > max(_MAX_DISCREPANCY * size, floor)
        is_inaccurate |= self.noise > max(_MAX_NOISE * size, floor)
        return bool(is_inaccurate or self.outlier_fraction > _MAX_OUTLIERS)

    @property
    def caveat(self) -> str:
        """What a user should know before trusting the parameters, in words; empty if nothing."""
        if self.poorly_described:
            gap = math.hypot(self.discrepancy_rms, self.noise) / self.size.mean()
            outliers = self.outlier_fraction
            return f"poorly described: the points lie {gap:.0%} of its size from it, and {outliers:.0%} miss it"
        if self.violation_fraction > _MAX_VIOLATION:
            return f"contradicted: rays passed through {self.violation_fraction:.0%} of it"
        if self.flat and (self.alternatives or not self.bias_sigma):  # in a scene, a support may bound the depth
            return "depth unknown: the points lie in one plane"
        if self.discrepancy is not None and self.discrepancy.unreturned_fraction > _MAX_UNRETURNED:
            return f"unconfirmed: {self.discrepancy.unreturned_fraction:.0%} of it stands where a sensor got no return"
        if self.bias_sigma:  # in a scene, most objects have an unseen side; the shell covers it
            return ""
        ends = self.shell(self.to_world(np.vstack([np.diag(self.size), -np.diag(self.size)])))
        if np.any(ends > np.tile(self.size, 2)):
            return "extent unknown: the points do not show where it ends"
        return ""

    def compute_sensitivity(self, points: Array) -> Array:
        """Returns (N, 11): the Jacobian of the surface's outward displacement at `points` by the parameters."""
        jacobian = -evaluate_gauge(self.vector, as_points(points))[1:].T.astype(float)
        scale = (
            compute_norms(self.outer.project(points) - self.centre)
            if self.textbook
            else 1 / compute_norms(jacobian[:, 8:])
        )
        jacobian[:, :3] /= self.size
        jacobian[:, 8:] = jacobian[:, 8:] @ self.rotation.T
        return np.asarray(jacobian * scale[:, None])

    def uncertainty(self, points: Array) -> Array:
        """Returns U: the standard deviation of the surface's position at these surface points."""
        points = as_points(points)
        jacobian = self.compute_sensitivity(points)
        variance = np.abs(np.einsum("ij,ij->i", jacobian @ self.covariance, jacobian))
        if self.discrepancy is not None:
            variance *= self.discrepancy.extrapolation_weight
            variance += self.discrepancy.compute_variance(self.outer, points, self.bias_sigma)
        if self.alternatives:
            variance += self._compute_alternative_variance(jacobian[:, 8:])
        return np.asarray(np.sqrt(variance))

    def _compute_alternative_variance(self, normals: Array) -> Array:
        """The distance between two convex bodies along a normal is the difference of their support functions."""
        extents = self.compute_extent(normals)
        variances = [
            probability * (shape.compute_extent(normals) + normals @ (shape.centre - self.centre) - extents) ** 2
            for shape, probability in self.alternatives
        ]
        return np.asarray(np.max(variances, axis=0))

    def shell(self, points: Array, confidence: float = 0.95, whole_surface: bool = False) -> Array:
        """Returns the half thickness at surface `points` that contains each true point, or the whole surface."""
        return compute_confidence_radius(confidence, PARAMETER_COUNT if whole_surface else 1) * self.uncertainty(points)

    def mean_uncertainty(self) -> float:
        """Returns the area-weighted mean of U."""
        points, _, areas = self.surface()
        return float(self.uncertainty(points) @ areas / areas.sum())

    def confidence_ellipsoid(self, confidence: float = 0.95) -> Array:
        """Returns the 11x11 matrix whose columns are the semi-axes of the parameters' confidence ellipsoid."""
        variances, directions = np.linalg.eigh(self.covariance)
        radius = compute_confidence_radius(confidence, PARAMETER_COUNT)
        return np.asarray(directions * np.sqrt(variances.clip(0)) * radius)

    def uncertainty_image(self, camera: Camera, pose: Array) -> Array:
        """Returns (height, width): U where `camera`, at a 4x4 optical `pose`, sees the model; NaN elsewhere."""
        pixels = np.indices((camera.height, camera.width), float)[::-1].reshape(2, -1).T
        rays = camera.compute_plane_points(pixels) @ pose[:3, :3].T
        rays /= compute_norms(rays)[:, None]
        image = self.cast(pose[:3, 3], rays)
        hit = np.isfinite(image)
        image[hit] = self.uncertainty(pose[:3, 3] + rays[hit] * image[hit, None])
        return image.reshape(camera.height, camera.width)
