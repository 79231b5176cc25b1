"""The length unit of points whose file does not state one."""

import logging
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.formats.tables import METRES_PER_UNIT
from gaze_common.limits import MAX_SCENE_RANGE

MAX_TABLETOP_EXTENT = 3.0  # metres; above it, the assumed unit is logged
MAX_OBJECT_EXTENT = 10.0  # above it, a cloud is as likely to be a small object in centimetres or millimetres
MAX_VIEW_EXTENT = 25.0  # the same for a depth camera's view
MIN_SENSOR_RANGE = 0.1  # metres
MIN_LIDAR_RANGE_RATIO = 2.5  # 95th percentile over median of the range; a centred rod has 1.9
MIN_MAP_COORDINATE = 1e5  # such as UTM

logger = logging.getLogger(__name__)


def infer_units(points: Array, source: str | Path, is_metric_format: bool = False) -> str:
    """Returns "m" for (N, 3) points unless they are ambiguous. `is_metric_format` if a standard prescribes metres."""
    sample = _subsample_points(points)
    if np.ptp(sample) <= MAX_TABLETOP_EXTENT:  # faster than the percentiles
        return "m"
    extent, distance = _measure_extent(sample)
    if extent <= MAX_TABLETOP_EXTENT:
        return "m"
    if is_in_camera_view(sample, (5 * MAX_SCENE_RANGE, MIN_MAP_COORDINATE)):  # as a depth camera in millimetres
        is_metric = False
    else:
        max_extent = MAX_VIEW_EXTENT if is_in_camera_view(sample) else MAX_OBJECT_EXTENT
        is_metric = is_metric_format or _is_lidar_scan(sample) or distance > MIN_MAP_COORDINATE or extent <= max_extent
    if not is_metric:
        raise GazeError(f"the points span {extent:,.1f} units, which may not be metres; give --units mm, cm or m")
    logger.warning("%s: assuming metres, so the points span %.1f m; --units overrides this", source, extent)
    return "m"


def convert_to_metres(points: Array, units: str) -> Array:
    """Scales (N, 3) points in place. Refuses them if rounding has destroyed their shape."""
    _check_precision(_subsample_points(points))
    points *= METRES_PER_UNIT[units]
    return points


def _check_precision(points: Array) -> None:
    """PCL and PDAL keep 32 bits, also in text, or print 6 digits. UTM coordinates need more than either."""
    extent, distance = _measure_extent(points)
    step = distance * np.finfo(np.float32).eps
    if (step > 0.01 * extent > 0 and (abs(points.astype(np.float32) - points) <= step / 20).all()) or (
        distance * 1e-5 > 0.1 * extent > 0 and all(float(f"{value:.6g}") == value for value in points.flat)
    ):
        raise GazeError(
            f"coordinates as large as {distance:.3g} have lost the shape by rounding to 32 bits or 6 digits; "
            "save the cloud with 64 bits or as LAS, or nearer to the origin"
        )


def is_in_camera_view(points: Array, depth_range: tuple[float, float] = (MIN_SENSOR_RANGE, MAX_SCENE_RANGE)) -> bool:
    """Whether a depth camera at the origin could have measured the points: in a cone about z, and in range."""
    x, y, z = _subsample_points(points).T
    z = np.abs(z) if (z < 0).all() else z  # graphics programs look down -z
    return bool((np.hypot(x, y) < 3 * z).all() and depth_range[0] < np.median(z) < depth_range[1])


def _is_lidar_scan(points: Array) -> bool:
    """Outdoors, the ranges have a long tail. Indoors, a spinning lidar sees all around, but not above or below."""
    x, y, z = points.T
    near_range, median_range, far_range = np.percentile(np.linalg.norm(points, axis=1), (5, 50, 95))
    sector_counts, _ = np.histogram(np.arctan2(y, x), 8, (-np.pi, np.pi))
    is_panoramic = sector_counts.all() and (abs(z) < np.hypot(x, y)).all() and far_range > 2 * near_range  # no torus
    return bool(median_range < MAX_SCENE_RANGE and (is_panoramic or far_range > MIN_LIDAR_RANGE_RATIO * median_range))


def _subsample_points(points: Array) -> Array:
    return points[:: len(points) // 5000 + 1]


def _measure_extent(points: Array) -> tuple[float, float]:
    """Returns the largest extent along an axis and the largest coordinate, both without outliers."""
    low, high = np.percentile(points, (5, 95), axis=0)
    return float((high - low).max()), float(np.abs([low, high]).max())
