"""The keyframes' landmarks, and the resection of a frame against them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.methods.landmarks.corners import DESCRIPTOR_BYTES, Corners, match_descriptors
from pan_tilt_pose.methods.landmarks.geometry import INLIER_THRESHOLD, Landmarks, estimate_zoom, resect_camera
from pan_tilt_pose.pose import subtract_poses

MATCHED_KEYFRAME_COUNT = 3  # for each seed
METRES_PER_VIEW = 1.0  # a translation this long loses about as many matches as a rotation by one view angle
REMATCH_DISTANCE = 0.35  # view distance beyond which a state is resected again, against closer keyframes
OVERLAP_DISTANCE = 0.7  # view distance up to which two views share enough corners
MIN_INLIER_COUNT = 25  # distinct corners of the frame
MIN_INLIER_FRACTION = 0.5
MIN_ZOOM = 0.012  # that errors in the landmarks' depths do not explain
PIXEL_SIGMA = 1.3  # more than a corner's own, since keyframes share corners and their depth errors are correlated


class Resection(NamedTuple):
    state: Array
    covariance: Array  # 4x4
    inlier_count: int
    zoom: float  # the frame's relative magnification; 0 unless it is significant


@dataclass(frozen=True, eq=False)
class LandmarkMap:
    rig: Rig
    states: Array  # (K, 4) of the keyframes
    starts: Array  # (K + 1,) index of each keyframe's first landmark, then N
    rays: Array  # (N, 4) float32: each landmark's direction and inverse depth
    descriptors: Array  # (N, DESCRIPTOR_BYTES)
    state_sigmas: Array  # (4,) of `states`

    def locate_corners(self, corners: Corners, seed: Array, min_inlier_count: float) -> Resection | None:
        """Resects against the keyframes nearest to the state `seed`."""
        keyframes = self._find_nearest(seed)
        result = self._resect_corners(corners, keyframes, min_inlier_count)
        if result and compute_view_distances(self.states[keyframes], result.state, self.rig).min() > REMATCH_DISTANCE:
            return self._resect_corners(corners, self._find_nearest(result.state), min_inlier_count) or result
        return result

    def compute_matched_fraction(self, corners: Corners, keyframe: int) -> float:
        """Returns the fraction of a keyframe's landmarks whose descriptors match a corner, at any position."""
        return len(self._match_keyframe(corners, keyframe)[1]) / int(self.starts[keyframe + 1] - self.starts[keyframe])

    def _find_nearest(self, state: Array) -> Array:
        return np.argsort(compute_view_distances(self.states, state, self.rig))[:MATCHED_KEYFRAME_COUNT]

    def _resect_corners(self, corners: Corners, keyframes: Array, min_inlier_count: float) -> Resection | None:
        groups = [self._match_keyframe(corners, keyframes[0])]
        if MATCHED_KEYFRAME_COUNT * len(groups[0][1]) < min_inlier_count:  # the others are unlikely to match more
            return None
        groups += [self._match_keyframe(corners, keyframe) for keyframe in keyframes[1:]]
        landmark_groups, point_groups = zip(*groups, strict=True)
        points = np.concatenate(point_groups)
        if len(points) < min_inlier_count:
            return None
        landmarks = Landmarks(*map(np.concatenate, zip(*landmark_groups, strict=True)))
        state, covariance, errors = resect_camera(landmarks, points, self.states[keyframes[0]], self.rig)
        is_inlier = errors < INLIER_THRESHOLD
        inlier_count = len(np.unique(points[is_inlier] @ (1, 1j)))
        if inlier_count < min_inlier_count or is_inlier.mean() < MIN_INLIER_FRACTION:
            return None
        covariance = PIXEL_SIGMA**2 * covariance + np.diag(self.state_sigmas**2)
        return Resection(state, covariance, inlier_count, self._detect_zoom(groups, state))

    def _match_keyframe(self, corners: Corners, keyframe: int) -> tuple[Landmarks, Array]:
        """Returns those of a keyframe's landmarks that match a corner, and the points of those corners."""
        start, end = self.starts[keyframe : keyframe + 2]
        indices, points = match_descriptors(self.descriptors[start:end], corners)
        rays = self.rays[start + indices]
        return Landmarks(rays[:, :3], rays[:, 3], np.tile(self.states[keyframe, 2:], (len(rays), 1))), points

    def _detect_zoom(self, groups: list[tuple[Landmarks, Array]], state: Array) -> float:
        """Measures against each keyframe separately; otherwise their label errors would be mistaken for zoom."""
        zooms, sigmas = np.transpose([estimate_zoom(*group, state, self.rig) for group in groups])
        zoom, precision = np.average(zooms, weights=sigmas**-2, returned=True)
        return float(zoom) if abs(zoom) > MIN_ZOOM + 2 * PIXEL_SIGMA / precision**0.5 else 0.0

    def to_arrays(self) -> dict[str, Array]:
        return {
            **self.rig.to_arrays(),
            "reduced_size": np.array([self.rig.camera.width, self.rig.camera.height]),
            "keyframe_poses": self.states,
            "keyframe_sigmas": self.state_sigmas,
            "landmark_starts": self.starts,
            "landmark_rays": self.rays,
            "landmark_codes": self.descriptors,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "LandmarkMap":
        starts = arrays["landmark_starts"].astype(int)
        return cls(
            Rig.from_arrays(arrays, *arrays["reduced_size"].tolist()),
            arrays["keyframe_poses"].reshape(len(starts) - 1, 4),
            starts,
            arrays["landmark_rays"].reshape(starts[-1], 4),
            arrays["landmark_codes"].astype(np.uint8).reshape(starts[-1], DESCRIPTOR_BYTES),
            arrays["keyframe_sigmas"].reshape(4),
        )


def get_view_scales(rig: Rig) -> Array:
    """Returns the change in each coordinate of a state that leaves almost nothing of a view to match."""
    return np.array([rig.view_angle, rig.view_angle, METRES_PER_VIEW, METRES_PER_VIEW])


def compute_view_distances(states: Array, state: Array, rig: Rig) -> Array:
    """Returns the distance from each of (K, 4) states to one, in units of `get_view_scales`."""
    return np.asarray(np.linalg.norm(subtract_poses(states, state) / get_view_scales(rig), axis=1))
