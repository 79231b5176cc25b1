"""A trained `aligned` map."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from threading import Event
from typing import ClassVar

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from pan_tilt_pose.calibration.alignment.pyramid import COARSEST_SCALE, reduce_frame
from pan_tilt_pose.calibration.alignment.template import MAX_CACHED_TEMPLATES, get_template
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.search import locate_frame
from pan_tilt_pose.methods.edge_features import build_observation, compute_edge_features
from pan_tilt_pose.methods.network import FEATURE_MISMATCH_MESSAGE, Network
from pan_tilt_pose.pose import Estimate, Observation, Pose, Rejection

MAX_MODE_COUNT = 6  # of the network's distribution, that are aligned
MIN_MODE_MASS = 0.1


@dataclass(frozen=True, eq=False)
class AlignedMethod:
    name: ClassVar[str] = "aligned"

    keyframe_map: KeyframeMap
    network: Network
    findings: tuple[str, ...] = ()
    _is_warm: Event = field(default_factory=Event, repr=False)  # shared with the copies that a learner makes

    @property
    def rig(self) -> Rig:
        return self.keyframe_map.rig

    @cached_property
    def image_signs(self) -> Array:
        return np.sign(self.keyframe_map.rig.label_gains)

    def extract_observation(self, grey: Array) -> Observation:
        return build_observation(reduce_frame(grey))

    def estimate_pose(self, observation: Observation, prior: Pose | None = None) -> Estimate:
        self._check_observation(observation)
        if not self._is_warm.is_set():
            self.warm_up()
        belief = self.network.compute_belief(observation.features)
        proposals = belief.find_modes(MAX_MODE_COUNT, MIN_MODE_MASS)[0]
        result = locate_frame(self.keyframe_map, observation, proposals, prior)
        if result.orientation is None:
            return Estimate.from_belief(belief, result.rejection or Rejection.NO_MATCH, result.detail)
        rig, (pan, tilt) = self.keyframe_map.rig, self.keyframe_map.to_labels(result.orientation).tolist()
        estimate = Estimate(
            accepted=True,
            reason="",
            pan=pan,
            tilt=tilt,
            covariance=result.covariance * rig.label_covariance_scale,
            belief=belief,
            refined=True,
            roll=float(result.orientation[2]),
            magnification=result.magnification,
            parallax_sigma=result.parallax.sigma / max(map(abs, rig.label_gains)),
            base_translations=result.parallax.translations,
            skew=result.skew,
            displaced_fraction=result.displaced_fraction,
        )
        return estimate.reject(result.rejection, result.detail) if result.rejection else estimate

    def compute_similarity(self, observation: Observation) -> float:
        self._check_observation(observation)
        return max(float(each.correlate_features(observation.features).max()) for each in self.keyframe_map.panoramas)

    def render_edges(self, grey: Array) -> Array:
        return cv2.convertScaleAbs(compute_edge_features(cv2.pyrDown(reduce_frame(grey).astype(np.float32))), alpha=100)

    def warm_up(self) -> None:
        """Loads the kernels, and builds the templates and search indices, so that no later frame waits for them."""
        self._is_warm.set()
        keyframe_map = self.keyframe_map
        for keyframe in keyframe_map.keyframes[:MAX_CACHED_TEMPLATES]:
            get_template(keyframe, keyframe_map.rig)
        observation = build_observation(keyframe_map.keyframes[0].image)
        self.estimate_pose(observation)
        keyframe_map.panorama.find_peaks(observation.features, 1)
        keyframe_map.appearance_index.match_frame(observation.reduced)
        next(keyframe_map.keypoint_index.propose_seeds(observation.reduced), None)

    def defer_warm_up(self) -> None:
        self._is_warm.set()

    def describe_training(self) -> list[str]:
        return list(self.findings)

    def to_arrays(self) -> dict[str, Array]:
        findings = np.array(self.findings, str)
        return {**self.network.to_arrays(np.float16), **self.keyframe_map.to_arrays(), "findings": findings}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "AlignedMethod":
        keyframe_map, network = KeyframeMap.from_arrays(arrays), Network.from_arrays(arrays)
        feature_count = keyframe_map.keyframes[0].image.size // COARSEST_SCALE**2
        if network.input_count != feature_count:
            raise ValueError(f"its network has {network.input_count} inputs, but its keyframes give {feature_count}")
        return cls(keyframe_map, network, tuple(arrays["findings"].tolist()))

    def _check_observation(self, observation: Observation) -> None:
        shape = self.keyframe_map.keyframes[0].image.shape
        if observation.reduced.shape != shape or observation.features.size != self.network.input_count:
            raise GazeError(FEATURE_MISMATCH_MESSAGE)
