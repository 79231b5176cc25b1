"""A trained map with positions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import cv2
import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from pan_tilt_pose.calibration.alignment.pyramid import reduce_frame
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.coding import Belief
from pan_tilt_pose.methods.edge_features import build_observation
from pan_tilt_pose.methods.landmarks.corners import Corners, detect_corners
from pan_tilt_pose.methods.landmarks.landmark_map import (
    MIN_INLIER_COUNT,
    OVERLAP_DISTANCE,
    LandmarkMap,
    Resection,
    compute_view_distances,
    get_view_scales,
)
from pan_tilt_pose.methods.network import FEATURE_MISMATCH_MESSAGE, Network
from pan_tilt_pose.pose import Estimate, Observation, Pose, Rejection, subtract_poses

MAX_SEED_COUNT = 8
WINDOW_SIGMA = 0.15  # view distance over which a keyframe collects the network's mass
SUPPRESSION_RADIUS = 0.35  # view distance around a seed within which no other is tried
MIN_MASS_RATIO = 0.5  # of a further seed's mass to that of a seed that resected
MIN_INLIER_RATIO = 0.7  # of an alternative hypothesis's inlier count to the best one's
MAX_SIGMAS = np.array([math.radians(1.0), math.radians(1.0), 0.05, 0.05])  # in excess of the keyframes' labels'
MIN_ALTERNATIVE_DIFFERENCES = 4 * MAX_SIGMAS


@dataclass(frozen=True, eq=False)
class LandmarkMethod:
    name: ClassVar[str] = "translation"

    landmark_map: LandmarkMap
    network: Network
    findings: tuple[str, ...]

    @property
    def rig(self) -> Rig:
        return self.landmark_map.rig

    @property
    def image_signs(self) -> Array:
        return np.sign(self.landmark_map.rig.label_gains)

    def extract_observation(self, grey: Array) -> Observation:
        return build_observation(reduce_frame(grey))

    def estimate_pose(self, observation: Observation, prior: Pose | None = None) -> Estimate:
        """`prior` is used only if it has a position: a heading alone does not select keyframes."""
        camera = self.landmark_map.rig.camera
        if observation.reduced.shape != (camera.height, camera.width):
            raise GazeError(FEATURE_MISMATCH_MESSAGE)
        belief, corners = self.network.compute_belief(observation.features), detect_corners(observation.reduced, camera)
        if len(corners.points) < MIN_INLIER_COUNT:
            return Estimate.from_belief(belief, Rejection.FEATURELESS_VIEW)
        if not (resections := self._resect_seeds(corners, belief, prior)):
            return Estimate.from_belief(belief, Rejection.NO_MATCH, "nothing in the map looks like this view")

        min_inlier_count = MIN_INLIER_RATIO * max(each.inlier_count for each in resections)
        best, *alternatives = (each for each in resections if each.inlier_count >= min_inlier_count)
        estimate = Estimate.from_pose(*self._to_labels(best), belief, refined=True)
        if best.zoom:
            return estimate.reject(Rejection.CHANGED_ZOOM, f"the frame is magnified by {best.zoom:+.1%}")
        if (best.covariance.diagonal() > MAX_SIGMAS**2 + self.landmark_map.state_sigmas**2).any():
            return estimate.reject(Rejection.TOO_LITTLE_DETAIL, "a translation cannot be told from a rotation")
        if any(
            (np.abs(subtract_poses(each.state, best.state)) > MIN_ALTERNATIVE_DIFFERENCES).any()
            for each in alternatives
        ):
            return estimate.reject(Rejection.AMBIGUOUS_VIEW, "another pose in the map fits as well")
        return estimate

    def compute_similarity(self, observation: Observation) -> float:
        """Returns the largest matched fraction of landmarks among the network's likeliest keyframes."""
        landmark_map, masses = (
            self.landmark_map,
            self._compute_masses(self.network.compute_belief(observation.features)),
        )
        corners, best = detect_corners(observation.reduced, landmark_map.rig.camera), 0.0
        for _ in range(MAX_SEED_COUNT):
            keyframe = int(masses.argmax())
            best = max(best, landmark_map.compute_matched_fraction(corners, keyframe))
            self._suppress_keyframes(masses, landmark_map.states[keyframe], SUPPRESSION_RADIUS)
        return best

    def render_edges(self, grey: Array) -> Array:
        return cv2.convertScaleAbs(self.extract_observation(grey).features, alpha=100)

    def warm_up(self) -> None:
        """Nothing is compiled."""

    def describe_training(self) -> list[str]:
        return list(self.findings)

    def to_arrays(self) -> dict[str, Array]:
        findings = np.array(self.findings)
        return {**self.network.to_arrays(np.float16), **self.landmark_map.to_arrays(), "findings": findings}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "LandmarkMethod":
        return cls(LandmarkMap.from_arrays(arrays), Network.from_arrays(arrays), tuple(arrays["findings"].tolist()))

    @cached_property
    def _windows(self) -> list[Array]:
        """For each axis, a (keyframes, units) Gaussian window about each keyframe's label."""
        rig, states = self.landmark_map.rig, self.landmark_map.states
        labels = np.column_stack([rig.to_labels(states), states[:, 2:]])
        windows = zip(self.network.axes, labels.T, WINDOW_SIGMA * get_view_scales(rig), strict=True)
        return [
            np.exp(-0.5 * (axis.compute_offsets(values) / sigma).clip(-5, 5) ** 2) for axis, values, sigma in windows
        ]

    def _compute_masses(self, belief: Belief) -> Array:
        """Returns the network's probability mass within each keyframe's window."""
        return np.asarray(np.prod([w @ p for w, p in zip(self._windows, belief.probabilities, strict=True)], axis=0))

    def _suppress_keyframes(self, masses: Array, state: Array, radius: float) -> None:
        masses[compute_view_distances(self.landmark_map.states, state, self.landmark_map.rig) < radius] = 0

    def _resect_seeds(self, corners: Corners, belief: Belief, prior: Pose | None) -> list[Resection]:
        """Returns the verified resections from the prior, and from the keyframes with the most probability mass."""
        landmark_map, masses, resections = self.landmark_map, self._compute_masses(belief), []
        min_mass, min_inlier_count = 0.0, float(MIN_INLIER_COUNT)
        for attempt in range(MAX_SEED_COUNT):
            seed, mass = landmark_map.states[masses.argmax()], masses.max()
            if attempt == 0 and prior and prior.position is not None:
                seed = np.append(landmark_map.rig.to_orientations(prior.angles)[:2], prior.position)
            elif mass <= min_mass:
                break
            self._suppress_keyframes(masses, seed, SUPPRESSION_RADIUS)
            if resection := landmark_map.locate_corners(corners, seed, min_inlier_count):
                self._suppress_keyframes(masses, resection.state, OVERLAP_DISTANCE)
                resections.append(resection)
                min_mass = max(min_mass, MIN_MASS_RATIO * mass)
                min_inlier_count = max(min_inlier_count, MIN_INLIER_RATIO * resection.inlier_count)
        return resections

    def _to_labels(self, resection: Resection) -> tuple[Pose, Array]:
        """Returns the pose and its covariance in the labels' convention."""
        rig, pan_axis = self.landmark_map.rig, self.network.axes[0]
        labels, gains = (
            np.append(rig.to_labels(resection.state), resection.state[2:]),
            np.append(rig.label_gains, (1, 1)),
        )
        centre = np.array([0.0 if pan_axis.wraps else pan_axis.means.mean(), 0, 0, 0])
        return Pose.from_vector(centre + subtract_poses(labels, centre)), resection.covariance / np.outer(gains, gains)
