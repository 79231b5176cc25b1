"""The point set that segmentation and part fitting share: a selection of the points of several scans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from superellipsoid_gaze.sensing.scan import MIN_POINTS, Scan, check_scans
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.vectors import compute_norms

MAX_RELATIVE_DISTANCE = 1e3  # in units of the point set's extent


@dataclass(frozen=True, eq=False)
class PointSet:
    scans: Sequence[Scan]
    points: Array  # (N, 3)
    scan_indices: Array  # (N,) each point's scan
    rows: Array  # (N,) and its index in that scan

    @classmethod
    def from_scans(cls, scans: Sequence[Scan], limit: int) -> "PointSet":
        """Samples about `limit` points evenly, less those so distant that they would cause overflow or cancellation."""
        check_scans(scans)
        total = sum(len(scan.points) for scan in scans)
        if total < MIN_POINTS:
            raise GazeError(f"a fit needs at least {MIN_POINTS} finite points, and there are {total}")
        fraction = limit / total
        rows = [sample_indices(len(scan.points), round(fraction * len(scan.points))) for scan in scans]
        counts = [len(chosen) for chosen in rows]
        points, scan_indices = np.empty((sum(counts), 3)), np.repeat(np.arange(len(scans), dtype=np.int32), counts)
        for scan, chosen, target in zip(scans, rows, np.split(points, np.cumsum(counts[:-1], dtype=int)), strict=True):
            scan.points.take(chosen, axis=0, out=target, mode="clip")  # in any other mode, `out` is buffered
        point_set = cls(scans, points, scan_indices, np.concatenate(rows, dtype=np.int32))
        sample = point_set.subsample(500).drop_duplicates().points
        median = np.median(sample, axis=0)
        max_distance = MAX_RELATIVE_DISTANCE * np.quantile(np.abs(sample - median).max(axis=1), 0.75)
        if max(points.max() - median.min(), median.max() - points.min()) <= max_distance:  # the usual case, and faster
            return point_set
        return point_set[np.flatnonzero((np.abs(points - median) <= max_distance).all(axis=1))]

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, indices: Array) -> "PointSet":
        return PointSet(self.scans, self.points.take(indices, 0), self.scan_indices[indices], self.rows[indices])

    def subsample(self, limit: int) -> "PointSet":
        return self if limit >= len(self) else self[sample_indices(len(self), limit)]

    def drop_duplicates(self) -> "PointSet":
        """Removes repeated points: some drivers write every missing return as the same point."""
        keys = self.points[:, 0] + math.e * self.points[:, 1] + math.pi * self.points[:, 2]
        return self[np.sort(np.unique(keys, return_index=True)[1])]

    @cached_property
    def to_sensor(self) -> Array:
        """(N, 3) from each point to its sensor; zero where that is unknown."""
        origins = np.array([np.full(3, np.nan) if scan.origin is None else scan.origin for scan in self.scans])
        offsets = origins.take(self.scan_indices, axis=0) - self.points
        return np.where(np.isnan(offsets), 0.0, offsets)

    @cached_property
    def ranges(self) -> Array:
        return compute_norms(self.to_sensor)

    @property
    def spans_solid(self) -> bool:
        """Whether there are enough points for a model, and they are not collinear."""
        if len(self) < MIN_POINTS:
            return False
        centred = self.points - self.points.sum(axis=0) / len(self)
        variances = np.linalg.eigvalsh(centred.T @ centred)
        return bool(variances[1] > 1e-5 * variances[2])

    def split_rows(self) -> list[Array]:
        """Returns, for each scan, the indices of its points that are in this set."""
        return [self.rows[self.scan_indices == source] for source in range(len(self.scans))]


@kernel
def sample_indices(total: int, count: int) -> Array:
    """Returns one index from each of `count` equal strata; golden-ratio jitter avoids aliasing with image columns."""
    indices = np.empty(min(count, total), np.int64)
    for i in range(len(indices)):
        first, stop, jitter = i * total // len(indices), (i + 1) * total // len(indices), i * 0.6180339887498949
        indices[i] = first + int((stop - first) * (jitter - math.floor(jitter)))
    return indices
