"""Computes which of the models' surface has been measured."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.planning.patches import MIN_HEIGHT, SurfacePatches
from superellipsoid_gaze.planning.sensor import UNLIMITED, Sensor, get_scan_pose, is_same_view
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.shapes.compiled import kernel
from superellipsoid_gaze.shapes.vectors import compute_norms

MAX_POINTS = 2000  # per scan, on the objects
MISSED_VIEW_SCALE = 1.7  # surface missed by this many views is probably absent or gives no return
SELF_OCCLUSION = 0.2  # the fraction of a real surface that its own rims and dents hide from a grazing view
INCIDENCE_SIGMA = 0.15  # uncertainty of the cosine of incidence of a surface that points lie on
LATERAL_TOLERANCE = 1.5  # maximum distance of a point from a patch's ray, in point spacings
MAX_SPACING = 0.5  # in patch widths, so that a few points cannot cover a whole side
DEPTH_TOLERANCE = 0.15  # and along the patch's normal, as a fraction of the part's size
NEW_OBJECT_FRACTION = 0.8  # of the seen surface of an object


class Coverage(NamedTuple):
    """Fractions of the whole surface, each (P,)."""

    unseen: Array  # each patch's fraction, times the probability that it exists and is unmeasured
    last_gain: Array  # what the last scan was the first to measure


def has_new_object(patches: SurfacePatches, coverage: Coverage) -> bool:
    """Returns whether the last scan alone measured nearly all that is known of some object: it appeared or moved."""
    gains, seen = (
        np.bincount(patches.object_indices, x) for x in (coverage.last_gain, patches.fractions - coverage.unseen)
    )
    return bool((gains > NEW_OBJECT_FRACTION * seen).any())


def compute_coverage(patches: SurfacePatches, sensor: Sensor) -> Coverage:
    """A patch is seen only if a measured point lies on it, because returns get lost. Blank scans are ignored.

    Scans from one pose count as one.
    """
    poses: list[Array | None] = []
    seen, expected = np.zeros((2, len(patches.scene.scans), len(patches.points)))  # a row per distinct view
    missed = missed_before = patches.fractions
    for scan in patches.scene.scans:
        if scan.is_blank:
            missed_before = missed
            continue
        pose = get_scan_pose(scan, patches.bounding_sphere[0])
        in_view = np.ones(len(patches.points))
        rays = patches.normals
        view = len(poses)
        if pose is not None:
            limits = replace(UNLIMITED, fov=sensor.with_camera_fov([scan]).fov)
            limits = UNLIMITED if scan.orientation is None else limits
            in_view = patches.compute_visibility(pose[None], limits, INCIDENCE_SIGMA, SELF_OCCLUSION)[0]
            rays = pose[:3, 3] - patches.points
            rays = rays / compute_norms(rays)[:, None]
            view = next((i for i, other in enumerate(poses) if other is not None and is_same_view(pose, other)), view)
            # A missing return is evidence only to the extent that the sensor returned anything at all.
            expected[view] = np.maximum(expected[view], in_view * min(len(scan.points) / max(in_view.sum(), 1), 1))
        seen[view] = np.maximum(seen[view], in_view * _find_measured_patches(patches, scan, rays, in_view))
        poses.append(pose)
        missed_before, missed = missed, patches.fractions * (1 - seen).prod(axis=0)
    missed_views = (expected * (seen == 0)).sum(axis=0)
    return Coverage(missed * np.exp(-((missed_views / MISSED_VIEW_SCALE) ** 2)), missed_before - missed)


def _find_measured_patches(patches: SurfacePatches, scan: Scan, rays: Array, in_view: Array) -> Array:
    """Returns (P,): whether a point of `scan` lies on each patch's ray, at about its range."""
    (centre, radius), support = patches.bounding_sphere, patches.scene.support
    if support is not None and support.compute_heights(patches.points).min() < 0:  # some objects are on a lower one
        support = None
    floor = np.array(
        [0, 0, 0, -1.0] if support is None else [*support.normal, MIN_HEIGHT - support.compute_heights(centre)]
    )
    points = _select_points_in_sphere(scan.points, centre, 1.2 * radius, floor)
    points = points[:, np.random.default_rng(0).permutation(points.shape[1])[:MAX_POINTS]].copy()
    cosines = np.einsum("ij,ij->i", rays, patches.normals)
    spacing = math.sqrt(patches.areas @ (in_view * cosines.clip(0)) / max(points.shape[1], 1))
    spacing = min(spacing, MAX_SPACING * math.sqrt(patches.areas.mean()))
    parts = patches.scene.parts
    tolerance = np.array(
        [max(DEPTH_TOLERANCE * p.size.mean(), 3 * math.hypot(p.discrepancy_rms, p.noise)) for p in parts]
    )
    depths = (tolerance[patches.part_indices] + spacing) / np.maximum(cosines, 0.3) * (in_view > 0)
    positions, rays, depths = (array.astype(np.float32) for array in (patches.points - centre, rays, depths))
    width = np.float32(LATERAL_TOLERANCE * spacing)
    return np.asarray(_find_occupied_cylinders(points, positions, rays, depths, width))


@kernel
def _select_points_in_sphere(points: Array, centre: Array, radius: float, floor: Array) -> Array:
    """Returns (3, N) float32, relative to `centre`: the points within `radius` of it and above the plane `floor`."""
    near, count = np.empty((3, len(points)), np.float32), 0
    for index in range(len(points)):
        x, y, z = points[index, 0] - centre[0], points[index, 1] - centre[1], points[index, 2] - centre[2]
        if x * x + y * y + z * z < radius * radius and x * floor[0] + y * floor[1] + z * floor[2] > floor[3]:
            near[0, count], near[1, count], near[2, count] = x, y, z
            count += 1
    return near[:, :count]


@kernel
def _find_occupied_cylinders(points: Array, positions: Array, axes: Array, depths: Array, width: float) -> Array:
    """Returns whether any of (3, N) points is within `width` of each axis through `positions`, and `depths` along."""
    found = np.zeros(len(positions), np.bool_)
    for p in range(len(positions)):
        if depths[p] > 0:
            count = 0
            for n in range(points.shape[1]):
                x, y, z = points[0, n] - positions[p, 0], points[1, n] - positions[p, 1], points[2, n] - positions[p, 2]
                along = x * axes[p, 0] + y * axes[p, 1] + z * axes[p, 2]
                count += (abs(along) < depths[p]) & (x * x + y * y + z * z - along * along < width * width)
            found[p] = count > 0
    return found
