"""The measured surface of one object, or of a piece of one, and a quick decomposition of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.parts.scoring import Part, ShapeScorer
from superellipsoid_gaze.fitting.vessel import Rim, find_rim
from superellipsoid_gaze.scene.segmentation.graph import compute_concave_fraction
from superellipsoid_gaze.sensing.free_space import FreeSpace
from superellipsoid_gaze.sensing.point_set import sample_indices
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.support import Support
from superellipsoid_gaze.shapes.vectors import compute_norms

SAMPLE_COUNT = 300  # surfels that represent an observation in fits and comparisons
MIN_FIT_SURFELS = 20  # a smaller region is a fragment
MAX_GROUNDED_CLEARANCE = 4.0  # surfel widths between the support and a region that reaches it
MAX_MEAN_LOSS = 0.25  # per point, of a surface that one part explains
MIN_FACING_FRACTION = 0.06  # of the pairs of a vessel's points, which face each other


@dataclass(frozen=True, eq=False)
class Observation:
    """An even sample of surfels. `fit` and `scorer` are cached, so that each is computed once for all later views."""

    points: Array  # (N, 3), N <= SAMPLE_COUNT
    normals: Array
    area: float
    width: float  # of a surfel
    distance: float  # from the sensor
    tolerance: float  # the distance from a part at which a point's loss rises
    sources: tuple[tuple[Scan, Array], ...]  # scans, each with the indices of its raw points on this surface
    support: Support | None  # the one beneath
    free_space: FreeSpace
    is_labelled: bool = False  # by the user's segmenter
    pieces: tuple["Observation", ...] = ()  # that it was merged from

    @classmethod
    def from_pieces(cls, pieces: Sequence["Observation"], free_space: FreeSpace | None = None) -> "Observation":
        """`free_space` defaults to that of the largest piece."""
        largest = max(pieces, key=lambda piece: piece.area)
        if len(pieces) == 1:
            return largest
        area = sum(piece.area for piece in pieces)
        density = min(SAMPLE_COUNT, sum(len(piece.points) for piece in pieces)) / area
        chosen = [sample_indices(len(piece.points), math.ceil(density * piece.area)) for piece in pieces]
        return replace(
            largest,
            points=np.vstack([piece.points[rows] for piece, rows in zip(pieces, chosen, strict=True)]),
            normals=np.vstack([piece.normals[rows] for piece, rows in zip(pieces, chosen, strict=True)]),
            area=area,
            sources=tuple(source for piece in pieces for source in piece.sources),
            free_space=largest.free_space if free_space is None else free_space,
            pieces=tuple(pieces),
        )

    @property
    def spacing(self) -> float:
        return math.sqrt(self.area / len(self.points))

    @property
    def regions(self) -> list["Observation"]:
        """The unmerged pieces, at any depth."""
        return [region for piece in self.pieces for region in piece.regions] or [self]

    @cached_property
    def centroid(self) -> Array:
        return np.asarray(self.points.sum(axis=0) / len(self.points))

    @cached_property
    def radius(self) -> float:
        return float(compute_norms(self.points - self.centroid).max())

    @cached_property
    def clearance(self) -> float:
        """The height of the lowest point above the support, in surfel widths."""
        return math.inf if self.support is None else float(self.support.compute_heights(self.points).min() / self.width)

    @cached_property
    def sample(self) -> Array:
        """A few of the points, as `compute_concave_fraction` takes them."""
        rows = sample_indices(len(self.points), 40)
        return np.concatenate([self.points[rows], self.normals[rows], np.ones((len(rows), 1))], axis=1)

    @cached_property
    def scorer(self) -> "ObservationScorer":
        """It gets a copy: a reference cycle would keep evicted scans in memory until the next full collection."""
        return ObservationScorer(replace(self), self.support, self.free_space)

    @cached_property
    def fit(self) -> Part:
        """The single superellipsoid that explains most of the surface."""
        return self.scorer.fit_part(np.arange(len(self.points)))

    @cached_property
    def is_simple(self) -> bool:
        """Whether `fit` explains all of it."""
        return bool(self.fit.losses.mean() < MAX_MEAN_LOSS)

    @cached_property
    def rim(self) -> Rim | None:
        """The opening, if this looks like a vessel: upright on its support, or else with any axis."""
        is_concave = compute_concave_fraction(self.sample, self.sample, self.width, True) >= MIN_FACING_FRACTION
        if not (is_concave or any(piece.rim for piece in self.pieces)):  # few views may see inside
            return None
        if self.support is not None:
            return find_rim(self.points, self.normals, self.support.normal)
        variances, axes = np.linalg.eigh(self.normals.T @ self.normals)
        axis = axes[:, 0] if variances[1] - variances[0] > variances[2] - variances[1] else axes[:, 2]
        is_inner = np.einsum("ij,ij->i", self.points - self.centroid, self.normals) < 0
        return find_rim(self.points, self.normals, axis * np.copysign(1, self.normals[is_inner].sum(axis=0) @ axis))


class ObservationScorer(ShapeScorer[Observation]):
    def _choose_tolerance(self, seen_fraction: float) -> float:
        return self.surface.tolerance


@kernel
def find_nearest_points(queries: Array, points: Array) -> tuple[Array, Array]:
    """Returns the distance to, and the index of, the nearest of a few hundred points; faster than building a tree."""
    distances, indices = np.empty(len(queries)), np.empty(len(queries), np.int64)
    for i in range(len(queries)):
        best, x, y, z = math.inf, queries[i, 0], queries[i, 1], queries[i, 2]
        for j in range(len(points)):
            square = (points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2 + (points[j, 2] - z) ** 2
            if square < best:
                best, indices[i] = square, j
        distances[i] = math.sqrt(best)
    return distances, indices


def compute_mutual_concavity(first: Observation, second: Observation) -> float:
    """Returns the fraction of the pairs of their points that no convex solid could have on its surface."""
    return float(compute_concave_fraction(first.sample, second.sample, first.width, False))


def find_nearby_pairs(first: Sequence[Observation], second: Sequence[Observation], gap: float) -> list[list[int]]:
    """Returns the index pairs whose bounding spheres, with their radii scaled by 1 + `gap`, overlap."""
    if not (first and second):
        return []
    centres, others = (np.array([piece.centroid for piece in side]) for side in (first, second))
    radii = np.add.outer(*([(1 + gap) * piece.radius + piece.width for piece in side] for side in (first, second)))
    return list(np.argwhere(np.linalg.norm(centres[:, None] - others, axis=2) < radii).tolist())
