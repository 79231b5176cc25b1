"""Locates a frame among the keyframes of a sparse survey, of which each shares too little with it for alignment."""

from collections.abc import Sequence

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import OPTICAL_TO_BODY, compute_head_angles
from pan_tilt_pose.calibration.graph.edges import Edge, estimate_edge
from pan_tilt_pose.calibration.graph.features import View, find_similar_views, match_features
from pan_tilt_pose.calibration.keyframe import Keyframe
from pan_tilt_pose.calibration.rig import Rig

MATCHED_KEYFRAME_COUNT = 3
MIN_INLIER_COUNT = 25
MIN_INLIER_FRACTION = 0.5  # of the putative matches; after a moved base, one rotation explains fewer
MAX_DECOY_RATIO = 0.5  # of the inliers of the frame's mirror image, which reflections in water give, to the frame's
RESIDUAL_GAIN = 3.0  # sigma over the inliers' RMS residual: in a small overlap, the errors do not average out


class FeatureIndex:
    def __init__(self, keyframes: Sequence[Keyframe], rig: Rig) -> None:
        self._rig, self._keyframes = rig, {View(keyframe.image): keyframe for keyframe in keyframes}

    def match_frame(self, reduced: Array) -> tuple[Array, Array] | None:
        """Returns the orientation and the covariance of its pan and tilt."""
        if (edge := self._find_best_edge(reduced)) is None:
            return None
        decoy = self._find_best_edge(np.ascontiguousarray(reduced[::-1]))
        if decoy and decoy.inlier_count > MAX_DECOY_RATIO * edge.inlier_count:
            return None
        rig, pair, keyframe = self._rig, edge.inliers, self._keyframes[edge.inliers.target]
        rotation = rig.compute_rotation(keyframe.orientation) @ edge.rotation
        orientation = np.array([*keyframe.orientation[:2], 0.0])
        for _ in range(3):  # the mount's yaw is small, so this converges at once
            orientation += _compute_angles(rotation) - _compute_angles(rig.compute_rotation(orientation))
        source, target = rig.camera.compute_unit_rays(np.array([pair.source_pixels, pair.target_pixels]))
        variance = RESIDUAL_GAIN**2 * np.mean(np.sum((source @ edge.rotation.T - target) ** 2, axis=1))
        variance += (rig.scale_sigma**2 + np.sum(np.square(rig.lens_offset))) * (2 - 2 * edge.rotation[2, 2])
        return orientation, keyframe.covariance + variance * np.eye(2)

    def _find_best_edge(self, reduced: Array) -> Edge | None:
        query, edges = View(reduced), []
        for view in find_similar_views(query, list(self._keyframes), MATCHED_KEYFRAME_COUNT):
            edge = estimate_edge(pair := match_features(query, view), self._rig.camera)
            if edge and edge.inlier_count >= max(MIN_INLIER_COUNT, MIN_INLIER_FRACTION * len(pair.source_pixels)):
                edges.append(edge)
        return max(edges, key=lambda edge: edge.inlier_count, default=None)


def _compute_angles(rotation: Array) -> Array:
    return np.array(compute_head_angles(rotation @ OPTICAL_TO_BODY.T))
