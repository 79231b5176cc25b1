"""The points of a fit: sampled, shuffled, centred, scaled, and packed for the kernels."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from superellipsoid_gaze.fitting.levenberg_marquardt import CANDIDATE_LENGTH, NOISE, Objective
from superellipsoid_gaze.fitting.residuals import BLOCK, INPUT_LENGTH, KIND, OUTLIER, POINT, PRECISION, RAY
from superellipsoid_gaze.fitting.sampling import SPARSITY, copy_points, normalise_points, to_blocks
from superellipsoid_gaze.sensing.scan import MIN_POINTS, Scan, check_scans
from superellipsoid_gaze.shapes.gauge import CENTRE, EXPONENTS, SHAPE_LENGTH
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.plane import Plane

MAX_POINTS = 4096  # a sensor's errors are correlated, so more would add time and false confidence
_MIN_WIDTH = 1e-3  # width over length
_HASH_WEIGHTS = np.sqrt([1, 2, 3])  # gives different points different numbers
_UNKNOWN, _ALL_ROWS = np.empty(0), np.empty(0, np.int32)


class Normalisation(NamedTuple):
    """Scaled coordinates: (world - centre) / scale."""

    centre: Array
    scale: float

    def to_candidate(self, shape: Superellipsoid, noise: float) -> Array:
        """Returns a batch of one candidate; `noise` is already scaled."""
        row = np.zeros(CANDIDATE_LENGTH)
        row[:SHAPE_LENGTH], row[NOISE] = shape.vector, noise
        row[:EXPONENTS] /= self.scale
        row[CENTRE:SHAPE_LENGTH] = (shape.centre - self.centre) / self.scale
        return row[None]

    def to_vector(self, candidate: Array) -> Array:
        """Returns the candidate's shape vector in the world frame."""
        vector = candidate[:SHAPE_LENGTH].copy()
        vector[:EXPONENTS] *= self.scale
        vector[CENTRE:] = vector[CENTRE:] * self.scale + self.centre
        return vector

    def to_shape(self, candidate: Array) -> Superellipsoid:
        return Superellipsoid.from_vector(self.to_vector(candidate))

    def add_support(self, objective: Objective, support: Plane | None, count: int) -> Objective:
        """Returns the objective with a support-plane term that outweighs `count` points."""
        if support is None:
            return objective
        x, y, z = support.normal.tolist()
        offset = -float(support.compute_heights(self.centre)) / self.scale
        return objective._replace(support=(x, y, z, offset), support_weight=2.0 * count)


class PackedPoints(NamedTuple):
    """Columns are points, in random order: any prefix is an unbiased sample."""

    normalisation: Normalisation
    rows: Array  # (ROWS, N) float32, as `sampling` lays them out
    thickness: float  # RMS distance of the dense points from their plane, scaled
    spacing: float  # log of the scaled distance between neighbours on the surface
    stated_noise: float  # a typical point's sigma, scaled, if the scans state it; else 0
    log_range_rms: float  # RMS log of range over its median
    noise_exponent: float = 1.0  # noise goes as this power of range

    def to_plain_blocks(self) -> Array:
        """Returns blocks for plain least squares, with only the stated weights."""
        return np.asarray(to_blocks(self.rows, 0.0, False))


def pack_blocks(
    points: Array, rays: Array | float, precision: Array | float, outlier_density: Array | float, kind: float = 1
) -> Array:
    """Returns (blocks, INPUT_LENGTH) kernel input from (3, N) points."""
    count = points.shape[1]
    rows = np.zeros((INPUT_LENGTH // BLOCK, -(-count // BLOCK) * BLOCK), np.float32)
    rows[POINT // BLOCK : RAY // BLOCK, :count], rows[RAY // BLOCK : PRECISION // BLOCK, :count] = points, rays
    rows[PRECISION // BLOCK, :count] = precision
    rows[OUTLIER // BLOCK, :count] = outlier_density
    rows[KIND // BLOCK, :count] = kind
    return rows.reshape(len(rows), -1, BLOCK).transpose(1, 0, 2).reshape(-1, INPUT_LENGTH)


def unpack_row(blocks: Array, row: int, count: int) -> Array:
    """Returns one row of every block, as (count,)."""
    return blocks[:, row : row + BLOCK].ravel()[:count]


@lru_cache(maxsize=1)
def _get_permutation() -> Array:
    return np.random.default_rng(0).permutation(MAX_POINTS).astype(np.uint32)


def _allocate_quotas(counts: Sequence[int]) -> list[int]:
    """Divides MAX_POINTS equally among scans, so that a dense view does not dominate a sparse one."""
    quotas, remaining = [0] * len(counts), MAX_POINTS
    for done, index in enumerate(sorted(range(len(counts)), key=counts.__getitem__)):
        quotas[index] = min(counts[index], remaining // (len(counts) - done))
        remaining -= quotas[index]
    return quotas


def _sample_scans(scans: Sequence[Scan], subsets: list[Array] | None) -> Array:
    """Returns up to MAX_POINTS columns of `copy_points`, in a fixed random order."""
    quotas = _allocate_quotas([len(scan.points) for scan in scans] if subsets is None else list(map(len, subsets)))
    columns, targets = np.zeros((SPARSITY, sum(quotas))), _get_permutation().compress(_get_permutation() < sum(quotas))
    first = missing = 0
    for scan_index, (scan, quota) in enumerate(zip(scans, quotas, strict=True)):
        origin, sigma = (_UNKNOWN if known is None else known for known in (scan.origin, scan.sigma))
        rows = _ALL_ROWS if subsets is None else subsets[scan_index]
        missing += copy_points(scan.points, rows, origin, sigma, scan_index, targets[first : first + quota], columns)
        first += quota
    return columns.compress(np.isfinite(columns[3]), axis=1) if missing else columns


def pack_points(scans: Sequence[Scan], subsets: list[Array] | None) -> PackedPoints:
    """Packs the scans, or only the rows `subsets` of each. Raises GazeError if they cannot describe a solid."""
    check_scans(scans)
    columns, centre = _sample_scans(scans, subsets), np.empty(3)
    distinct_count = len(set((_HASH_WEIGHTS @ columns[:3, : 2 * BLOCK]).tolist()))
    if distinct_count < MIN_POINTS:
        raise GazeError(f"a fit needs at least {MIN_POINTS} finite, distinct points, and found {distinct_count}")
    rows, (scale, width, thickness, spacing, sigma, log_range_rms) = normalise_points(columns, len(scans), centre)
    if not 0 < scale < math.inf:
        raise GazeError(f"the points' RMS radius is {scale:g}: most of them coincide, or their coordinates overflow")
    if not width > _MIN_WIDTH:
        raise GazeError(f"the points lie along one line: width over length is {width:.1g}, below {_MIN_WIDTH}")
    return PackedPoints(Normalisation(centre, scale), rows, thickness, spacing, sigma / scale, log_range_rms)
