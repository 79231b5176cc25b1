"""Converts a range sensor's frames to scans of bounded size."""

import math
from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.limits import MAX_SCENE_RANGE
from superellipsoid_gaze.planning.sensor import Sensor
from superellipsoid_gaze.sensing.point_set import sample_indices
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.shapes.vectors import compute_norms

MAX_POINTS = 80_000  # of one frame; 320x240 is kept whole


def scan_of_depth(depth: Array, camera: Camera, pose: Array, sensor: Sensor) -> Scan:
    """Converts an image of metres along z, taken at a 4x4 optical pose. Large images are subsampled."""
    camera = camera.match_image_size(*depth.shape[::-1])
    step = math.ceil(math.sqrt(depth.size / MAX_POINTS))
    depth = depth[::step, ::step]
    fx, fy, cx, cy = (value / step for value in (camera.fx, camera.fy, camera.cx, camera.cy))
    camera = replace(camera, width=depth.shape[1], height=depth.shape[0], fx=fx, fy=fy, cx=cx, cy=cy)
    return replace(build_scan(camera.unproject_depth(depth).reshape(-1, 3), pose, sensor), camera=camera)


def build_scan(points: Array, pose: Array, sensor: Sensor, labels: Array | None = None) -> Scan:
    """Converts (N, 3) points in the frame of a sensor at a 4x4 pose. Those out of its range are dropped."""
    ranges = compute_norms(points)
    kept = np.flatnonzero((ranges > 0) & (ranges >= sensor.min_range) & (ranges <= sensor.max_range))
    if not len(kept) and (nearest := ranges[ranges > 0].min(initial=math.inf)) < math.inf and nearest > MAX_SCENE_RANGE:
        raise GazeError(f"the nearest point is {nearest:,.0f} away, which may not be metres; convert the points")
    kept = kept[sample_indices(len(kept), MAX_POINTS)]
    optical = not len(kept) or np.mean(points[kept, 2] / ranges[kept]) > 0.5
    rotation, origin = pose[:3, :3], pose[:3, 3]
    labels = None if labels is None else labels[kept]
    return Scan(points[kept] @ rotation.T + origin, origin, orientation=rotation if optical else None, labels=labels)
