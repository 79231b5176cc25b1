"""A range sensor's measurement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from superellipsoid_gaze.shapes.vectors import as_points, validate_array

MIN_POINTS = 20  # to fit a shape
MIN_VALID_FRACTION = 0.001  # of a depth image's pixels


@dataclass(frozen=True, eq=False)
class Scan:
    """One view's points, in a frame that all views share. Those not finite, or at the sensor, are dropped."""

    points: Array  # (N, 3)
    origin: Array | None = None  # the sensor's position; None if unknown, or if the points come from many views
    sigma: Array | None = None  # (N,) or one number: standard deviation of each range; None to estimate it
    orientation: Array | None = None  # 3x3, the sensor's optical frame to the fixed frame
    camera: Camera | None = None
    pose_covariance: Array | None = None  # 6x6 as in ROS: the sensor's position, then rotation about the fixed axes
    labels: Array | None = None  # (N,) integer instance ids from a segmenter, for this scan only; 0 or less for none

    def __post_init__(self) -> None:
        points, sigma, labels = as_points(self.points), self.sigma, self.labels
        if labels is not None:
            labels = np.asarray(labels).ravel()
            if len(labels) != len(points) or not np.array_equal(labels, labels.round()):
                raise GazeError(f"a scan of {len(points)} points needs as many integer labels, not {labels!r:.80}")
            labels = labels.astype(np.int64)
        if sigma is not None:
            sigma = np.asarray(sigma, float).ravel()
            if len(sigma) not in (1, len(points)):
                raise GazeError(f"a scan of {len(points)} points has {len(sigma)} sigmas")
            sigma = np.broadcast_to(sigma, len(points)).copy()
        for name, shape in (("origin", (3,)), ("orientation", (3, 3)), ("pose_covariance", (6, 6))):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, validate_array(getattr(self, name), shape, f"a scan's {name}"))
        origin = np.full(3, np.nan) if self.origin is None else self.origin
        if not np.isfinite(points).all() or (points[:, 0] == origin[0]).any():
            x, y, z = points.T
            kept = np.isfinite(x) & np.isfinite(y) & np.isfinite(z)
            kept &= (x != origin[0]) | (y != origin[1]) | (z != origin[2])
            points, sigma = points.compress(kept, axis=0), None if sigma is None else sigma[kept]
            labels = None if labels is None else labels[kept]
        if sigma is not None and not np.all((sigma > 0) & (sigma < np.inf)):
            raise GazeError(f"a scan's sigma must be positive and finite, but spans {sigma.min()} to {sigma.max()}")
        object.__setattr__(self, "points", points)
        object.__setattr__(self, "sigma", sigma)
        object.__setattr__(self, "labels", labels)
        if self.pose_covariance is not None:
            if self.origin is None:
                raise GazeError("a scan with pose_covariance needs its origin, which is None")
            if np.linalg.eigvalsh(self.pose_covariance)[0] < -1e-6 * np.abs(self.pose_covariance).max():
                raise GazeError("a scan's pose_covariance has a negative eigenvalue")

    @property
    def is_blank(self) -> bool:
        """Whether there are too few points to be evidence of surface or free space, as with a covered sensor."""
        pixel_count = self.camera.width * self.camera.height if self.camera else 0
        return len(self.points) < max(MIN_POINTS, MIN_VALID_FRACTION * pixel_count)

    def select_points(self, selection: Array | slice) -> "Scan":
        """Returns the same view with only the points of `selection`: indices, a mask or a slice."""
        sigma, labels = (None if values is None else values[selection] for values in (self.sigma, self.labels))
        return replace(self, points=self.points[selection], sigma=sigma, labels=labels)


def check_scans(scans: object) -> None:
    if not isinstance(scans, Sequence) or not all(isinstance(scan, Scan) for scan in scans):
        raise GazeError("scans must be a list of scans, as in [Scan(points, origin)]")


def select_valid_scans(scans: Sequence[Scan]) -> list[Scan]:
    """Returns the scans that are not blank. Raises GazeError if there is none."""
    check_scans(scans)
    if valid := [scan for scan in scans if not scan.is_blank]:
        return valid
    raise GazeError(
        f"a scan needs at least {MIN_POINTS} finite points, and {MIN_VALID_FRACTION:.1%} of a depth image's pixels; "
        f"the largest has {max((len(scan.points) for scan in scans), default=0)}"
    )
